from random import Random

from spectre.program.dominators import immediate_dominators
from spectre.program.graph import postorder


def test_a_node_is_dominated_by_just_those_without_which_it_is_unreachable():
    rng = Random(0)
    for _ in range(500):
        names = [str(n) for n in range(rng.randint(2, 14))]
        links = {name: rng.sample(names, rng.randint(0, 2)) for name in names}
        backward = {name: [other for other in names if name in links[other]] for name in names}
        parents = immediate_dominators("0", links, backward)
        assert {"0", *parents} == set(postorder(links, ["0"]))
        for name in parents:
            above = [parents[name]]
            while above[-1] != "0":
                above.append(parents[above[-1]])
            assert set(above) == {other for other in names if name not in postorder(links | {other: []}, ["0"])}

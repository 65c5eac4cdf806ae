"""Scripts of under 100 KB that try to be costly to compile and check. They call the operations of `documents`."""

from collections.abc import Callable, Iterable

from benchmarks.costly.documents import MOST_BYTES


def main(lines: Iterable[str], top: Iterable[str] = (), name: str = "main") -> str:
    return "\n".join([*top, f"def {name}(x):", *(f" {line}" for line in lines), ""])


def padded(source: str) -> str:
    """A longer script has a larger allowance."""
    return source + "#" * (MOST_BYTES - 1 - len(source.encode()))


def doubling(levels: int, leaf: str, both: str) -> list[str]:
    """Helpers, of which each uses the one before it twice."""
    return [f"def _h0(x): {leaf}"] + [f"def _h{at + 1}(x): {both.format(f'_h{at}')}" for at in range(levels)]


def numbered(template: str, count: int) -> list[str]:
    """`{0}` counts up, and `{1}` is one ahead of it."""
    return [line for at in range(count) for line in template.format(at, at + 1).split("\n")]


def nest(heading: str, levels: int, body: list[str]) -> list[str]:
    return [" " * at + heading.format(at) for at in range(levels)] + [" " * levels + line for line in body]


def backwards(first: str, step: str, count: int) -> str:
    """What is known of each variable reaches the next only in another pass of the loop."""
    steps = [f" {line}" for line in numbered(step, count)]
    return main(
        [*numbered(f"v{{0}}={first}", count + 1), "for i in x:", *steps, f" v{count}=[Decimal(1),x]", "v0.append(1)"]
    )


SCRIPTS: dict[str, Callable[[int], str]] = {
    "helpers that double": lambda n: main(["_h60(x)"], doubling(60, "o1(x)", "{0}(x); {0}(x)")),
    "helpers just under the limit": lambda n: main(["_h11(x)"], doubling(11, "return o1(x)", "return {0}({0}(x))")),
    "helpers in many Works": lambda n: "\n".join(
        doubling(9, "o1(x)", "{0}(x); {0}(x)") + numbered("def w{0}(x): _h9(x)", n)
    ),
    "helpers that nothing calls": lambda n: main(
        ["pass"], doubling(9, "o1(x)", "{0}(x); {0}(x)") + numbered("def _u{0}(x): _h9(x)", n)
    ),
    "a long helper that adds no step": lambda n: main(["_h(x)"] * n, [main(["pass"] * n, name="_h")]),
    "a helper with many parameters": lambda n: main(["_h()"] * n, [f"def _h({','.join(numbered('p{0}=1', n))}): pass"]),
    "a helper with long texts": lambda n: main(["_h(x)"] * n, [f"def _h(x): o1('{'a' * n * 5}')"]),
    "a helper with a long prompt": lambda n: main(["_h(x)"] * n, [f"def _h(x): infer(o1,'{'{{ a' * n}')"]),
    "a helper with a wide type": lambda n: main(
        ["_h(x)"] * n, [f"def _h(x): wait('s',Literal[{','.join(numbered('{0}', n))}])"]
    ),
    "a helper with many faults": lambda n: main(["_h(x)"] * n, [main(numbered("y{0}=yy{0}", n), name="_h")]),
    "formulas that double": lambda n: main(
        ["return [_h25(y) for y in x]"], doubling(25, "return x", "return {0}(x)+{0}(x)")
    ),
    "constants that double": lambda n: main(["return C40"], ["C0=[1]", *numbered("C{1}=[C{0},C{0}]", 40)]),
    "numbers that double": lambda n: main(["for i in range(C40): pass"], ["C0=1", *numbered("C{1}=C{0}*C{0}", 40)]),
    "a chain of constants": lambda n: main([f"return C{n}"], ["C0=1", *numbered("C{1}=C{0}+1", n)]),
    "a large constant, often": lambda n: main(["o1(C)"] * n, [f"C=[{'1,' * n}]"]),
    "a chain of helpers": lambda n: main(
        ["_h0(x)"], [*numbered("def _h{0}(x): return _h{1}(x)", n), f"def _h{n}(x): return x"]
    ),
    "a ring of helpers": lambda n: main(["_h0(x)"], [*numbered("def _h{0}(x): _h{1}(x)", n), f"def _h{n}(x): _h0(x)"]),
    "a chain of children": lambda n: main(
        ["_h0(x)"], [*numbered("def _h{0}(x): each(_h{1},x)", n), f"def _h{n}(x): pass"]
    ),
    "many Works": lambda n: "\n".join(numbered("def w{0}():0", n)),
    "many calls": lambda n: main(["o1()"] * n),
    "calls in a list": lambda n: main([f"return [{'o1(),' * n}]"]),
    "many statements": lambda n: main(["x=x"] * n),
    "many variables": lambda n: main(numbered("v{0}=o1(x)", n)),
    "many loops": lambda n: main(["for i in x:o1(i)"] * n),
    "many branches": lambda n: main(numbered("if x:v{0}=o1(x)", n)),
    "many cases": lambda n: main(["match x:", *numbered(" case {0}:o1(x)", n)]),
    "many handlers": lambda n: main(["try:", *[" o1(x)"] * n, *["except KeyError:raise ValueError"] * n]),
    "errors past many handlers": lambda n: main(["try:", *[" assert x"] * n, *["except TimeoutError:0"] * n]),
    "temporaries that each branch releases": lambda n: main([f"y=[{'o1(),' * n}]", *["if x:return o2()"] * n]),
    "deep loops": lambda n: main(nest("for i{0} in x:", 40, numbered("v{0}=o1(x)", n))),
    "loops whose tests have loops": lambda n: main(
        ["_h20(x)"], ["def _h0(x): o1(x)", *numbered("def _h{1}(x):\n while _h{0}(x):pass", 20)]
    ),
    "kinds that travel backwards": lambda n: backwards("1", "v{0}=v{1}", n),
    "sharing that travels backwards": lambda n: backwards("[]", "v{0}=[v{1}]", n),
    "all share one list": lambda n: main([*numbered("v{0}=x", n), "x.append(1)", *numbered("o1(v{0})", n)]),
    "a list of all": lambda n: main([*numbered("v{0}=o1()", n), f"x=[{','.join(numbered('v{0}', n))}]", "x.pop()"]),
    "deep changes": lambda n: main([f"x{'[x]' * 25}=1"] * n),
    "wide unpacking": lambda n: main([f"{','.join(numbered('v{0}', n))}=x"]),
    "nested assignments": lambda n: main([f"y={'[x,' * 25}(x:=[{'1,' * n}]){']' * 25}"]),
    "many races": lambda n: main(["first(o1,x,max_items=20)"] * n),
    "a race with a wide input": lambda n: main([f"first(lambda y:o1([{'y,' * n}]),x,max_items=20)"]),
    "many maps": lambda n: main(["x=list(map(str,filter(None,x)))"] * n),
    "many formats": lambda n: main(["x='{}{}'.format(x,x)"] * n),
    "many Counters": lambda n: main(numbered("c{0}=Counter(x)\nc{0}[x]+=1", n)),
    "a long default, often": lambda n: main([f"d=defaultdict(lambda:[{'1,' * n}])", *["d[x]"] * n]),
    "many inner defs": lambda n: main(numbered("f{0}=lambda y:y+x\nf{0}(1)", n)),
    "many kept generators": lambda n: main(numbered("g{0}=zip(x)\nlist(g{0})", n)),
    "many loops that change their items": lambda n: main([*["for y in x:y[0]=1"] * n, "return x"]),
    "many names for a part": lambda n: main([*numbered("y{0}=x[0]\ny{0}[0]=1", n), "return x"]),
    "a long path, often": lambda n: main([f"y=x{'.a' * 50}", *["y.pop()"] * n, "return x"]),
    "a second round": lambda n: main(["for y in x:y[0]=1", *["x[0]+=1"] * n, "z=x", "z.pop()", "return x"]),
    "honest pieces": lambda n: main(numbered("try:y=o1(x.a[{0}]*2)\nexcept KeyError:y=0\nif y>1:o2(f'{{y}}')", n)),
    "many unknown names": lambda n: main(numbered("variable{0}=variabel{0}", n)),
    "many unknown operations": lambda n: main(numbered("o{0}x()", n)),
    "many wrong fields": lambda n: main(["y=dict(k=1)", *numbered("o30(y.kk{0})", n)]),
    "many refusals on a line": lambda n: main([f"return ['é',{'b0,' * n}]"]),
    "many fields in a text": lambda n: main([f"return f'{'{x}' * n}'"]),
}


def generate(title: str, share: float = 1) -> str:
    """`share` is of the largest that fits. A smaller one may pass a limit later, and so cost more."""
    make, size = SCRIPTS[title], 40_000
    while len(make(size).encode()) >= MOST_BYTES:
        size = size * 9 // 10
    return padded(make(max(int(size * share), 1)))

import decimal
import time
import uuid

import pytest

from benchmarks.costly_formulas import CALLS, COSTLY, HONEST, formula_of, records
from spectre.formulas import evaluation
from spectre.formulas.evaluation import FormulaFailed, Surroundings, evaluate, evaluate_timeout
from spectre.formulas.kinds import to_key
from spectre.formulas.methods import METHOD_NAMES
from spectre.formulas.scripting import CALLABLE
from spectre.values.meter import Meter, TooCostly
from spectre.values.paths import Tree
from tests.formulas.support import NOW_MS, failure_of, formula, units_of, value_of


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("input.items", [1]),
        ("input.items()", [["items", [1]]]),
        ("{3, 1, 2, 1.0} | {0}", [3, 1, 2, 0]),
        ("(Decimal('19.99') * Decimal('0.8')).quantize(Decimal('0.01'), ROUND_HALF_UP)", "15.99"),
        ("datetime.now()", "2024-03-31T00:59:01.005000Z"),
        ("datetime.now(ZoneInfo('Europe/Berlin')) + timedelta(days=1)", "2024-04-01T01:59:01.005000+02:00"),
        ("(date.today(), time(9, 30, tzinfo=UTC))", ["2024-03-31", "09:30:00Z"]),
        ("datetime.datetime(2024, 1, 1, tzinfo=datetime.timezone.utc).year", 2024),
        ("round(1, -2_000_000)", 0),
        ("2 ** 63 - 1 + 2 ** 63", 2**64 - 1),
        ("any(1 / x for x in range(1, 10 ** 15))", True),
    ],
)
def test_values(text, value):
    assert repr(value_of(text, input={"items": [1]})) == repr(value)


def test_a_failure_names_its_part_and_what_python_would_raise():
    error = failure_of("1 + len(state.order.lines)", state=Tree({"order": {}}))
    assert type(error) is FormulaFailed and error.code == "formula_failed"
    assert error.message == "`state.order.lines` raised KeyError: there is no such key"
    assert error.details == {"error": "KeyError"}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("int(input.text)", "ValueError"),
        ("float(input.text)", "ValueError"),
        ("Decimal(input.text)", "InvalidOperation"),
        ("json.loads(input.text)", "JSONDecodeError"),
        ("date.fromisoformat(input.text)", "ValueError"),
        ("datetime.strptime(input.text, '%Y')", "ValueError"),
        ("datetime.strptime('61', '%S')", "ValueError"),
        ("date(input.number, 1, 1)", "ValueError"),
        ("timezone(timedelta(input.number))", "ValueError"),
        ("timedelta(input.number * 10 ** 6)", "OverflowError"),
        ("{}[input.text]", "KeyError"),
        ("ZoneInfo(input.text)", "KeyError"),
        ("[].index(input)", "ValueError"),
        ("f'{1:{input.text}}'", "ValueError"),
        ("timedelta(**{input.text: 1})", "TypeError"),
        ("sorted([], **{input.text: 1})", "TypeError"),
        ("{input.text: float('nan')}", None),
    ],
)
def test_a_failure_quotes_no_value(text, name):
    error = failure_of(text, input={"text": "Private", "number": 31337})
    assert error.details == {"error": name}
    assert "Private" not in str(error.to_data()) and "31337" not in str(error.to_data())


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("2 ** 64", "64 bits"),
        ("9 ** 9 ** 9", "64 bits"),
        ("int(1e20)", "64 bits"),
        ("json.loads('1' * 30)", "64 bits"),
        ("int(Decimal('1e100000'))", "exponent"),
        ("Decimal('1' * 101)", "100 digits"),
        ("(-1) ** 0.5", "complex"),
        ("json.loads('[' * 100_000)", "nested deeper"),
        ("str([a for a in [0]" + (" for a in [" + "[" * 20 + "a" + "]" * 21) * 10 + "])", "nested deeper"),
        ("f'{1:n}'", "locale"),
        ("date.today().strftime('%1000Y')", "directives"),
        ("datetime.now().strftime('%s')", "directives"),
        ("datetime.strptime('+000101.5', '%z')", "fraction"),
        ("sorted([], reverse=2 ** 62)", "True or False"),
        ("ZoneInfo('localtime')", "looks like"),
        ("ZoneInfo('../../etc/passwd')", "looks like"),
        ("'a'.__class__", "do not have it"),
        ("'a'.upper", "must be called"),
        ("{1: 2}", "keys must be strings"),
        ("[timedelta(1)]", "only leave a formula as a timeout"),
        ("json.loads('NaN')", "finite"),
        ("json.loads('\"\\\\ud800\"')", "surrogate"),
        ("last_result", "no value here"),
    ],
    ids=lambda text: text[:30],
)
def test_refusals(text, reason):
    error = failure_of(text)
    assert (error.code, error.details) == ("formula_failed", {"error": None})
    assert reason in error.message


def test_a_value_keeps_the_limits():
    assert failure_of("'a' * 17_000_000").code == "too_large"
    assert failure_of("[json.loads('[' * 128 + ']' * 128)]").code == "too_deep"


def test_a_timedelta_is_a_timeout():
    texts = ["timedelta(days=2)", "timedelta(microseconds=1)", "1000 * 5"]
    assert [evaluate_timeout(formula(text), {}, Surroundings(0, "")) for text in texts] == [172_800_000, 1, 5_000]


def test_the_clock_and_ids_come_from_the_surroundings():
    around = Surroundings(NOW_MS, "a")
    ids = evaluate(formula("[uuid4(), uuid4()]"), {}, around)
    assert (around.read_clock, around.made_ids) == (False, 2)
    assert [uuid.UUID(text).version for text in ids] == [4, 4]
    assert evaluate(formula("[uuid4(), uuid4()]"), {}, Surroundings(0, "a")) == ids
    more = [evaluate(formula("uuid4()"), {}, other) for other in (around, Surroundings(NOW_MS, "b"))]
    assert len({*ids, *more}) == 4
    assert evaluate(formula("date.today()"), {}, around) == "2024-03-31" and around.read_clock


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the zone cannot be changed here")
def test_the_machines_zone_and_the_hosts_decimal_context_change_nothing(monkeypatch):
    naive = "datetime(1970, 1, 2)"
    text = f"[{naive}.timestamp(), {naive}.astimezone(), datetime.fromtimestamp(0), 1 / Decimal(3)]"
    try:
        with monkeypatch.context() as patch, decimal.localcontext(prec=2, flags=[]) as context:
            patch.setenv("TZ", "Asia/Tokyo")
            time.tzset()
            assert value_of(text) == [86_400, "1970-01-02T00:00:00Z", "1970-01-01T00:00:00Z", "0." + "3" * 28]
            assert not any(context.flags.values())
    finally:
        time.tzset()


def test_cost_follows_what_is_read(monkeypatch):
    def state(size):
        return Tree({"rows": [{"n": n} for n in range(size)], "a": {"b": 1}}).write(("rows", "0", "n"), 5)

    small, large = state(1), state(100_000)
    assert units_of("state.a.b + 1", state=small) == units_of("state.a.b + 1", state=large)
    with monkeypatch.context() as patch:
        patch.setattr(Tree, "value", property(lambda _: pytest.fail("the state was put together")))
        assert value_of("state.a['b'] + 1", state=large) == 2
    text = "[len(state.rows), state.rows[0].n, state.rows == []]"
    assert abs(units_of(text, state=small) - units_of(text, state=large)) < 100
    assert value_of("[state.rows]", state=large)[0] is large.read(("rows",))


@pytest.mark.parametrize("name", COSTLY)
def test_costly_formulas_end(name, monkeypatch):
    """With a twentieth of the allowance, to be quick. The benchmark gives them all of it."""
    monkeypatch.setattr(evaluation, "FORMULA_ALLOWANCE", evaluation.FORMULA_ALLOWANCE // 20)
    assert type(failure_of(COSTLY[name])) is TooCostly


def test_every_function_and_method_has_a_costly_case(monkeypatch):
    monkeypatch.setattr(evaluation, "FORMULA_ALLOWANCE", evaluation.FORMULA_ALLOWANCE // 80)
    called = set()
    for name, text in CALLS.items():
        *_, own = name.split(":")
        called |= {(tag, own) for tag, *fields in formula_of(text).to_data() if fields[:1] == [own]}
        with pytest.raises(TooCostly):
            evaluation.evaluate(formula_of(text), {}, evaluation.Surroundings(0, ""))
    assert ({("call", name) for name in CALLABLE} | {("method", name) for name in METHOD_NAMES}) - called == set()


def test_fifty_thousand_records_fit():
    rows = records(50_000)
    open_rows = sorted((row for row in rows if row["status"] == "open"), key=lambda row: -row["cents"])
    groups = value_of(HONEST["filter, sort and group"], state={"rows": rows})
    assert len(groups) == 20
    assert groups["region 7"] == [row["id"] for row in open_rows if row["region"] == "region 7"]


def test_keys_that_collide_in_python_do_not_here():
    colliding = [decimal.Decimal(n) * (2**61 - 1) for n in range(1_000)]
    assert len({hash(number) for number in colliding}) == 1
    assert len({hash(to_key(number)) for number in colliding}) == 1_000


def test_a_formula_counts_toward_the_step_and_can_be_interrupted():
    class Stop(BaseException):
        pass

    def pause():
        raise Stop

    endless = formula("max(range(10 ** 12), key=lambda n: [n for _ in 'ab'])")
    with Meter(pause=pause), pytest.raises(Stop):
        value_of(endless)
    with Meter(1_000_000) as meter, pytest.raises(TooCostly):
        value_of(endless)
    assert 900_000 < meter.spent <= 1_000_000

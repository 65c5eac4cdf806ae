"""A value that one step returns reaches the next equal, or the host is told which field cannot."""

import base64
import dataclasses
import threading
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    AliasGenerator,
    AliasPath,
    AnyUrl,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PrivateAttr,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    StringConstraints,
    computed_field,
    create_model,
    model_validator,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from spectre import Agent, Invalid, Runtime, Skill
from spectre.values.meter import Meter, TooCostly
from tests.agent.passing import ONE_STEP, pass_on
from tests.support.building import call, program

PNG = b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"
Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


def model(config=None, **fields):
    return create_model("Thing", __config__=config, **fields)


class Plan(BaseModel):
    name: str = "plan"
    dry_run: bool = Field(False, exclude=True)


@pytest.mark.parametrize(
    ("declared", "secret"),
    [(SecretStr, SecretStr("tok-1")), (SecretBytes, SecretBytes(b"tok-1")), (Secret[str], Secret[str]("tok-1"))],
)
def test_a_secret_is_never_stored_and_its_asterisks_are_never_taken_for_it(declared, secret):
    login = model(tokens=(list[declared], ...))
    passed = pass_on(login, login(tokens=[secret]))
    assert (passed.arrived, passed.stored) == ([], {"tokens": ["**********"]})
    assert passed.error.startswith("input.tokens.0: is the asterisks")
    assert "'tokens' in the result of 'give' is a secret" in passed.told[0]


def test_a_secret_that_its_serializer_reveals_arrives():
    login = model(token=(Annotated[SecretStr, PlainSerializer(lambda it: it.get_secret_value())], ...))
    passed = pass_on(login, login(token="tok-1"))
    assert (passed.arrived, passed.told) == ([login(token="tok-1")], [])


def test_a_secret_inside_an_untyped_field_is_refused():
    bag = model(items=(dict[str, Any], ...))
    assert pass_on(bag, bag(items={"token": SecretStr("tok-1")})).error.count("result.items.token: ") == 1


@pytest.mark.parametrize("default", [False, ...])
@pytest.mark.parametrize(
    ("config", "options", "read", "written"),
    [
        ({}, {"serialization_alias": "dryRun"}, "dry_run", "dryRun"),
        ({"extra": "forbid"}, {"serialization_alias": "dryRun"}, "dry_run", "dryRun"),
        ({}, {"validation_alias": "dry"}, "dry", "dry_run"),
        ({}, {"validation_alias": "dry", "serialization_alias": "dryRun"}, "dry", "dryRun"),
        ({"alias_generator": AliasGenerator(serialization_alias=to_camel)}, {}, "dry_run", "dryRun"),
        ({"validate_by_alias": False, "validate_by_name": True}, {"alias": "dryRun"}, "dry_run", "dryRun"),
    ],
)
def test_a_field_with_two_names_arrives_and_keeps_its_stored_key(config, options, read, written, default):
    plan = model(config, dry_run=(bool, Field(default, **options)))
    value = plan.model_validate({read: True})
    passed = pass_on(plan, value)
    assert (passed.arrived, passed.stored, passed.told) == ([value], {written: True}, [])
    for as_json in ({read: True}, {written: True}):  # as a person resolves a blocked loop
        assert pass_on(plan, as_json).arrived == [value]


def test_a_field_whose_alias_is_a_path_arrives():
    plan = model(dry_run=(bool, Field(False, validation_alias=AliasPath("flags", 0))))
    assert pass_on(plan, plan(flags=[True])).arrived[0].dry_run is True


def test_a_written_key_is_read_only_from_a_map_as_its_type_writes_it():
    user = model(name=(str, ...), role=(str, Field("guest", validation_alias="granted_role")))
    loaded = Agent("test").operation("op", side_effect="none", input=user)(lambda _: 0).input.load
    assert loaded({"name": "a", "role": "admin", "note": "from a form"}).role == "guest"


def test_a_model_that_looks_for_its_written_key_itself_still_finds_it():
    class Own(BaseModel):
        dry_run: bool = Field(False, serialization_alias="dryRun")

        @model_validator(mode="before")
        @classmethod
        def rename(cls, data):
            return {"dry_run": data["dryRun"]} if isinstance(data, dict) else data

    assert pass_on(Own, Own(dryRun=True)).arrived[0].dry_run is True


@dataclasses.dataclass
class Counted:
    count: int = dataclasses.field(default=0, init=False)


class Row(TypedDict, total=False):
    flag: Annotated[bool, Field(exclude=True)]


class Charge(BaseModel):
    amount: int


class Refund(BaseModel):
    amount: int


def counted(count):
    value = Counted()
    value.count = count
    return value


Swapped = model(a=(int, Field(serialization_alias="b")), b=(int, Field(serialization_alias="a")))
NEEDS_EXCLUDE_IF = pytest.mark.skipif(not hasattr(Field(), "exclude_if"), reason="new in pydantic 2.12")
Sparse = model(a=(int, Field(0, exclude_if=lambda a: a < 0)))
OneWay = model({"ser_json_bytes": "base64"}, data=(bytes, ...))
Either = model(action=(Charge | Refund, ...))


@pytest.mark.parametrize(
    ("declared", "harmless", "harmful", "field"),
    [
        (Plan, Plan(), Plan(dry_run=True), "dry_run"),
        (Row, {}, {"flag": True}, "flag"),
        pytest.param(Sparse, Sparse(a=1), Sparse(a=-1), "a", marks=NEEDS_EXCLUDE_IF),
        (Swapped, Swapped(a=1, b=1), Swapped(a=1, b=2), "a"),
        (Counted, counted(0), counted(1), "count"),
        (OneWay, OneWay(data=b""), OneWay(data=b"abc"), "data"),
        (Either, Either(action=Charge(amount=1)), Either(action=Refund(amount=1)), "action"),
    ],
)
def test_a_type_that_can_lose_a_value_is_warned_of_and_only_that_value_is_refused(declared, harmless, harmful, field):
    fine, refused = pass_on(declared, harmless), pass_on(declared, harmful)
    assert fine.arrived == [harmless] and f"the field {field!r}" in fine.told[0]
    assert refused.arrived == [] and f"result.{field}: would reach a later step as another value" in refused.error
    kept = pass_on(declared, harmful, ONE_STEP)
    assert (kept.error, kept.told) == (None, [])


GIVE = call("give", "give", "next", save_as="it")
EACH = {"kind": "each", "max_items": 5}
SET = {"kind": "set", "save_as": "b"}


@pytest.mark.parametrize(
    "nodes",
    [
        [GIVE, call("next", "take", input="last_result")],
        [call("give", "give", "next", save_as=[]), call("next", "take")],
        [
            GIVE,
            call("next", "core.value", "take", input="state.it", save_as="b"),
            call("take", "take", input="state.b"),
        ],
        [GIVE | EACH | {"items": {"fixed": [1]}}, call("next", "take", items="state.it", **EACH)],
        [
            GIVE | EACH | {"items": {"fixed": [1]}},
            {"id": "next", "kind": "repeat", "items": "state.it", "save_as": "pass", "max_iterations": 5}
            | {"body": "take", "next": "done"},
            call("take", "take", "next", input="state.pass.item"),
        ],
        [GIVE, call("next", "take", input="= [each for each in [state.it]][0]")],
        [
            GIVE,
            SET | {"id": "next", "value": "= {'a': state.it}", "next": "take"},
            call("take", "take", input="state.b.a"),
        ],
        [GIVE, SET | {"id": "next", "value": "state.it", "next": "take"}, call("take", "take", input="last_result")],
        [
            GIVE,
            {"id": "next", "kind": "repeat", "max_iterations": 2, "body": "has", "next": "done"},
            {"id": "has", "kind": "decide", "when": "= 'b' in state", "on_true": "take", "on_false": "forget"},
            call("take", "take", "done", input="state.b.0"),
            SET | {"id": "forget", "value": 0, "save_as": "c", "next": "add"},
            SET | {"id": "add", "value": "state.it", "append": True, "next": "next"},
        ],
    ],
)
def test_a_result_is_followed_to_the_step_that_takes_it(nodes):
    passed = pass_on(Plan, Plan(dry_run=True), program(*nodes))
    assert passed.arrived == [] and "result.dry_run: " in passed.error
    assert any("'dry_run'" in message for message in passed.told)


@pytest.mark.parametrize(
    ("nodes", "takes"),
    [
        ([GIVE, call("next", "take", input="state.it")], model(name=(str, ...))),
        ([GIVE, call("next", "take", input={"name": "state.it.name", "dry_run": {"fixed": True}})], Plan),
        ([GIVE, call("next", "take", input="input")], Plan),
        (
            [GIVE, SET | {"id": "next", "value": "input", "next": "take"}, call("take", "take", input="last_result")],
            Plan,
        ),
        ([call("take", "take", "give"), call("give", "give", save_as=[])], Plan),
    ],
)
def test_a_field_may_be_excluded_where_no_later_step_takes_its_type_from_the_result(nodes, takes):
    passed = pass_on(Plan, Plan(dry_run=True), program(*nodes), takes)
    assert (len(passed.arrived), passed.error, passed.told) == (1, None, [])


HELPERS = """
def _gives(n): return give(n)
def _gives_on(n): return each(_gives, [n])[0]
def _takes(it): return take(it)
def _takes_on(it): return each(_takes, [it])
def _ignores(it): return 1
def _names(n): return give(n).name
"""


def in_a_tree(body):
    used = [line for line in HELPERS.split("\n")[1:-1] if line[4 : line.index("(")].removesuffix("_on") in body]
    return Skill.from_script("\n".join([f"def it():\n    {body}", *used]), id="it")


@pytest.mark.parametrize(
    "body",
    [
        "each(_takes, [give(1)])",
        "each(_takes_on, [give(1)])",
        "take(each(_gives, [1])[0])",
        "take(parallel(_gives_on(1), _gives_on(2))[0])",
        "each(_takes, each(_gives, [1]))",
    ],
)
def test_a_result_is_followed_into_a_child_and_out_of_one(body):
    passed = pass_on(Plan, Plan(dry_run=True), in_a_tree(body))
    assert passed.arrived == [] and "result.dry_run: " in passed.error
    assert any("'dry_run'" in message for message in passed.told)
    assert pass_on(Plan, Plan(), in_a_tree(body)).arrived == [Plan()]


@pytest.mark.parametrize(
    "body",
    ["each(_ignores, [give(1)]); take({})", "take({'name': each(_names, [1])[0]})", "each(_gives, [1]); take({})"],
)
def test_a_field_may_be_excluded_where_no_other_loop_takes_its_type_from_the_result(body):
    passed = pass_on(Plan, Plan(dry_run=True), in_a_tree(body))
    assert (len(passed.arrived), passed.error, passed.told) == (1, None, [])


def test_only_the_part_that_is_taken_must_arrive_equal():
    both = model(plan=(Plan, ...), charge=(Charge, ...))
    work = program(GIVE, call("next", "take", input="state.it.charge"))
    passed = pass_on(both, both(plan=Plan(dry_run=True), charge=Charge(amount=1)), work, Charge)
    assert (passed.arrived, passed.told) == ([Charge(amount=1)], [])


def test_a_validator_that_converts_does_not_convert_twice():
    price = model(amount=(Cents, ...))
    assert "result.amount: would reach" in pass_on(price, price(amount=5)).error
    assert "result: would reach" in pass_on(Cents, 5).error
    assert pass_on(price, price(amount=5), ONE_STEP).stored == {"amount": 500}


class Special(Charge):
    note: str = "lost"


class Busy(BaseModel):
    name: Annotated[str, AfterValidator(str.strip)]
    at: Annotated[datetime, PlainSerializer(lambda at: at.isoformat(timespec="seconds"))]
    seen: Annotated[UUID, AfterValidator(lambda _: uuid4())]
    lock: Any = Field(default_factory=threading.Lock, exclude=True)
    extra: dict[str, Any]
    charge: Charge
    when: str | date
    _cache: int = PrivateAttr(0)

    @computed_field
    def loud(self) -> str:
        return self.name.upper()


def test_what_the_host_chose_to_round_refresh_or_leave_untyped_still_passes():
    day = date(2026, 1, 2)
    extra = {"day": day, "pair": (1, 2), "by_id": {1: Charge(amount=1)}}
    at = datetime(2026, 1, 2, 3, 4, 5, 678, UTC)
    passed = pass_on(Busy, Busy(name=" a", at=at, seen=uuid4(), extra=extra, charge=Special(amount=1), when=day))
    assert passed.error is None
    (arrived,) = passed.arrived
    assert (arrived.name, arrived.at, arrived.charge) == ("a", at.replace(microsecond=0), Charge(amount=1))
    assert arrived.extra == {"day": "2026-01-02", "pair": [1, 2], "by_id": {"1": {"amount": 1}}}
    assert [message.split("'")[1] for message in passed.told] == ["_cache", "at", "lock", "when"]


@pytest.mark.parametrize(
    ("declared", "value"),
    [(str | AnyUrl, AnyUrl("a://b")), (list[int] | set[int], {1}), (dict[str, Any] | Charge, Charge(amount=1))],
)
def test_a_union_whose_plainer_type_can_take_the_json_of_another_is_warned_of(declared, value):
    either = model(it=(declared, ...))
    passed = pass_on(either, either(it=value))
    assert passed.error is None and "'it' in the result of 'give' may be a " in passed.told[0]


def test_a_zoned_time_arrives_as_the_same_instant_with_a_fixed_offset():
    timed = model(at=(Annotated[datetime, AfterValidator(lambda at: at)], ...))
    repeated = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    (arrived,) = pass_on(timed, timed(at=repeated)).arrived
    assert arrived.at.isoformat() == "2026-10-25T02:30:00+01:00" and not isinstance(arrived.at.tzinfo, ZoneInfo)


@dataclasses.dataclass(slots=True)
class Line:
    quantity: Annotated[int, Field(gt=0)]


class Basket(BaseModel):
    total: Decimal = Field(Decimal(1), gt=0)
    status: Literal["open", "paid"] = "open"
    lines: list[Line | Charge] = []
    count: int = 1
    inner: "Basket | None" = None
    codes: RootModel[Annotated[list[str], Field(max_length=1)]] = RootModel[Annotated[list[str], Field(max_length=1)]](
        []
    )

    @model_validator(mode="after")
    def unchanged(self):
        return self


@pytest.mark.parametrize(
    ("change", "place"),
    [
        (lambda it: setattr(it, "total", Decimal(-1)), "total"),
        (lambda it: setattr(it, "status", "lost"), "status"),
        (lambda it: setattr(it, "count", None), "count"),
        (lambda it: setattr(it, "count", "many"), "count"),
        (lambda it: it.lines.append(Line(0)), "lines.0.quantity"),
        (lambda it: it.codes.root.extend("ab"), "codes"),
        (lambda it: setattr(it, "inner", Basket.model_construct(total=Decimal(0))), "inner.total"),
    ],
)
def test_a_model_that_was_changed_to_break_its_type_is_no_result(change, place):
    change(basket := Basket())
    assert f"result.{place}: " in pass_on(Basket, basket, ONE_STEP).error


def test_checking_a_result_again_runs_no_validator_and_spares_defaults():
    runs = []
    sloppy = model(
        count=(int, None),
        positive=(int, Field(0, gt=0)),
        some=(list[int], Field(default_factory=list, min_length=1)),
        code=(Annotated[str, StringConstraints(pattern="^[A-Z]+$", to_lower=True)], ...),
        cents=(Annotated[int, Field(le=10), AfterValidator(lambda it: runs.append(it) or it * 100)], ...),
    )
    passed = pass_on(sloppy, sloppy(code="A", cents=5), ONE_STEP)
    assert (passed.stored, runs) == ({"count": None, "positive": 0, "some": [], "code": "a", "cents": 500}, [5])


def test_bytes_that_are_not_text_are_warned_of_and_refused_with_the_way_out():
    file = model(data=(bytes, ...))
    for declared, value, place in [(bytes, PNG, "result"), (list[file], [file(data=PNG)], "result.0.data")]:
        passed = pass_on(declared, value, ONE_STEP)
        assert "base64" in passed.told[0] and f"{place}: is bytes that are not UTF-8" in passed.error
    assert pass_on(bytes, b"text").arrived == [b"text"]
    advised = model(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"), data=(bytes, ...))
    passed = pass_on(advised, advised(data=PNG))
    assert (passed.arrived, passed.told) == ([advised(data=PNG)], [])


def test_raw_bytes_are_not_decoded_as_if_they_were_base64():
    assert pass_on(list[Base64Bytes], [base64.b64encode(PNG)]).arrived == [[PNG]]
    assert "result.0: is read as encoded text" in pass_on(list[Base64Bytes], [b"\x89PNGX\r\n"]).error


def test_a_lost_value_blocks_after_an_effect_and_can_be_resolved():
    agent = Agent("test")
    agent.operation("give", side_effect="non_idempotent", output=Plan)(lambda _: Plan(dry_run=True))
    agent.operation("take", side_effect="none", input=Plan)(lambda plan: plan.name)
    with Runtime(agent, ":memory:") as runtime:
        instance = runtime.instance()
        view = instance.run(program(GIVE, call("next", "take", input="state.it", save_as="name")), {}, id="x")
        assert (view.status, view.error.code) == ("blocked", "invalid_result")
        instance.resolve_loop("x", result={"name": "by hand"})
        assert instance.wait_loop("x").state["name"] == "by hand"


def test_reading_and_writing_are_charged_before_pydantic_runs():
    runs = []
    item = model(n=(Annotated[int, AfterValidator(lambda n: runs.append(n) or n)], ...))
    operation = Agent("test").operation("op", side_effect="none", input=list[item], output=list[item])(lambda it: it)
    for work in (operation.input.load, operation.result):
        with Meter(1_000_000):
            work([{"n": 1}])
            runs.clear()
            with pytest.raises(TooCostly):
                work([{"n": 1}] * 10_000)
        assert runs == []


def test_a_value_with_very_many_faults_is_charged_for_them():
    wide = model(**{f"field_{number}": (int, ...) for number in range(100)})
    load = Agent("test").operation("op", side_effect="none", input=list[wide])(lambda it: it).input.load
    with Meter(100_000_000):
        with pytest.raises(Invalid, match="Field required"):
            load([{}])
        with pytest.raises(TooCostly):
            load([{}] * 1_000)

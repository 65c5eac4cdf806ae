"""The stubs are valid Python, keep a host's text as text, and tell a type checker what the compiler accepts."""

import ast
import inspect
import random
import re
import subprocess
import sys
from datetime import datetime
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypeAliasType

from spectre import Agent, Authority, Invalid
from spectre.scripts.page import language_page


class Line(BaseModel):
    sku: str = Field(description="As on the label.")
    price: Decimal


class Folder(BaseModel):
    name: str
    items: list["Folder"]
    changed: datetime


class Basket(BaseModel):
    lines: list[Line] = Field(max_length=20)
    due: datetime
    speed: Literal["slow", 'very "fast"'] = "slow"


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


TEXT = {"type": "string"}
NESTED_LISTS = TypeAliasType("NESTED_LISTS", "list[NESTED_LISTS]")
SHADOWING = record(list={"type": "array", "items": TEXT}, str=TEXT, more={"type": "array", "items": TEXT})


def make_agent(**options):
    agent = Agent("odd", builtins=True, **options)

    def add(name, side_effect="none", **more):
        agent.operation(name, side_effect=side_effect, **more)(lambda value: value)

    add("quote", input=Basket, output=Line, cost="0.25", description="Price a basket.")
    add("pay", "non_idempotent", input=Decimal, output=None, cost=2)
    add("git.status", input=str, output=Folder)
    add("git.list", input=None, output=list[str])
    add("git.remote.add", "idempotent", input=record(url=TEXT), output=list[int])
    add("resolved?", input=str, output=bool)
    add("print", input=record(text=TEXT), output=int)
    add("mail", input=record(**{"from": TEXT}), output=record(**{"message-id": TEXT, "size": {"type": "integer"}}))
    add("mail.count", output=int)
    add("untyped")
    add("nested", input=NESTED_LISTS, output=NESTED_LISTS)
    add("shadowing", output=SHADOWING)
    agent.cognitive("judge", output=Line)(lambda request: None)
    agent.cognitive("is it?", output=bool)(lambda request: True)
    return agent


GOOD = """\
from stubs import *


def work(path: str, skus: list[str]) -> None:
    line = quote(lines=[{"sku": "a", "price": Decimal("1.5")}], due=datetime.now(), speed='very "fast"')
    line.price  # str
    line["sku"]  # Any
    pay(Decimal(line.price))
    quote({"lines": [line], "due": datetime.now()})  # stubs.Line
    git.status(path).items[0].items  # list[stubs.Folder]
    git.list()  # list[str]
    git.remote.add(url=path)  # list[int]
    call("resolved?", path)  # bool
    call("print", text=path)  # int
    call("mail", {"from": path}).size  # int
    mail.count()  # int
    untyped(a=1)  # Any
    nested([[], [[]]])  # list[Any]
    shadowing().more  # list[str]
    infer(judge, "Is it fair?", line).sku  # str
    infer("is it?", "Is it?")  # bool
    each(git.status, at_most(3, skus))  # list[stubs.Folder]
    first(mail.count(), mail.count())  # tuple[int, int]
    try:
        sleep(timedelta(seconds=wait("go", int, timeout=5)))
    except OperationError as error:
        error.code  # str
"""
BAD = """\
from stubs import *


def work() -> None:
    git.status("a").nmae
    git.status(7)
    git.stats("a")
    quote(lines=[])
    quote(lines=[], due="2027-01-01T00:00:00Z", speed="quick")
    judge("a")
"""


def type_check(folder, *arguments):
    command = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", "--config-file=", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert not done.stderr
    return done.stdout.replace("builtins.", "").splitlines()


def test_a_type_checker_and_the_compiler_agree(tmp_path):
    agent = make_agent()
    assert agent.check_script(GOOD).problems == []
    (tmp_path / "stubs.py").write_text(agent.stubs(), encoding="utf-8")
    (tmp_path / "good.py").write_text(re.sub(r"(\S.*)  # .*", r"reveal_type(\1)", GOOD))
    (tmp_path / "bad.py").write_text(BAD)
    said = type_check(tmp_path, "good.py", "bad.py")
    revealed = [line.partition("Revealed type is ")[2].strip('"') or line for line in said if line.startswith("good")]
    assert revealed == re.findall(r"  # (.*)", GOOD)
    assert {int(line.split(":")[1]) for line in said if line.startswith("bad") and "error" in line} == set(range(5, 11))
    for line in BAD.splitlines()[4:]:
        assert not agent.check_script(f"def work():\n    return {line}").ok, line


def test_the_page_comes_first_and_the_text_can_be_imported():
    text = make_agent().stubs()
    names = {}
    exec(compile(text, "stubs.py", "exec"), names)
    assert names["__doc__"].startswith(language_page())
    assert "As on the label." in text and "A Decimal as text." in text and "lines: maxItems=20" in text
    assert "Price a basket.\n    Effect: none. Cost: 0.25." in text and '["message-id"]: str' in text
    assert "core." not in text and "class core" not in text


def test_only_what_the_authority_allows_is_shown_with_its_limits():
    agent = make_agent(authority=Authority(budget={"cost": 7}, max_calls={"quote": 3, "untyped": 0}))
    text = agent.stubs(authority=Authority(side_effects=["none"], budget={"steps": 40, "cost": 99}))
    assert "def pay" in agent.stubs() and "def pay" not in text and "def add" not in text and "untyped" not in text
    assert "at most 40 steps and 200,000 attempts." in text and "may cost 7," in text and "At most 3 calls" in text
    assert "class core" in agent.stubs(authority=Authority(formulas=False))
    with pytest.raises(Invalid, match="must be an Authority"):
        agent.stubs(authority={"cost": 1})


PIECES = ['"', '"""', "'''", "'", "\\", "\n", "\r", "\0", "\x1b[2J", "\u202e", "\u2028", "\f", "é", "\U0001f600", "x"]
PIECES += ["\nimport os\n", "\n# mypy: no-such-flag\n", "\\N{", "# type: int"]


@pytest.mark.parametrize("seed", range(25))
def test_a_hosts_text_stays_text(seed):
    chance = random.Random(seed)

    def shape(text):
        agent, key = Agent("a"), f"-{text}"
        fields = {"plain": TEXT | {"description": text}, key: {"enum": [text], "description": text}}
        schema = record(**fields) | {"description": text, "title": "Thing"}
        agent.operation("f", side_effect="none", description=text, input=schema, output=schema)(lambda value: value)
        agent.operation("g", side_effect="none", input=record(a={"enum": [text], "default": text}))(lambda value: value)
        agent.cognitive("h", description=text)
        stubs = agent.stubs()
        assert all(line.isprintable() for line in stubs.split("\n")) and stubs.count("\n# mypy:") == 1
        tree = ast.parse(stubs)
        f = next(node for node in tree.body if getattr(node, "name", "") == "f")
        words = inspect.cleandoc(f.body[0].value.value).partition("Effect:")[0].split()
        assert words == text.split()
        assert text in [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
        return [type(node) for node in ast.walk(tree)]

    assert shape("".join(["a", *chance.choices(PIECES, k=8)])) == shape("harmless")


def test_types_that_multiply_stay_small():
    doubling = str
    for number in range(14):
        doubling = TypeAliasType(f"Level{number}", list[doubling] | dict[str, doubling])
    agent = Agent("a")
    agent.operation("f", side_effect="none", output=doubling)(lambda value: value)
    assert len(agent.stubs()) < 40_000
    ast.parse(agent.stubs())

import io
import shlex
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
import typer

from spectre.cli.commands import app
from spectre.cli.invocation import Invocation
from spectre.cli.output import Output
from tests.cli.project import order

NEVER_CREATE = [
    "list",
    "show x",
    "history x",
    "recordings x",
    "pause x",
    "signal x go",
    "send hello",
    "activate abc",
    "candidates",
    "state show",
    "state branches",
    "checkpoint",
    "prune",
    "replay refund.yaml",
]


def refused(spectre, *arguments):
    """A refusal is a line for people on standard error, or one document for scripts."""
    plain, error = spectre(*arguments, status=2), spectre(*arguments, "--json", status=2).data["error"]
    assert plain.out == ""
    assert plain.err.startswith(f"error[{error['code']}]: ")
    assert isinstance(error["problems"], list)
    return error["code"], error["message"]


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("rnu", "usage", "run"),
        ("run", "usage", "spectre run --help"),
        ("run refund.yaml --inptu 1", "usage", "--input"),
        ("run refund.yaml --lease-ms soon", "usage", "--lease-ms"),
        ("run absent.yaml", "unreadable", "absent.yaml"),
        ("run .", "unreadable", "directory"),
        ("run refund.yaml --input {order_id:A-17}", "syntax", "single quotes"),
        ("run refund.yaml --input @absent.json", "unreadable", "absent.json"),
        ("run refund.yaml --input @refund.yaml", "syntax", "--input: line 1"),
        ("run refund.yaml --input NaN", "not_portable", "--input"),
        ("""run refund.yaml --input '{"a": 1, "a": 2}'""", "duplicate_key", "'a'"),
        ("run refund.yaml --input '\"\udcff\"'", "invalid_encoding", "--input"),
        ("run support.yaml", "unknown_work", "--work"),
        ("run hold.json --id ''", "invalid_name", "id"),
        ("run hold.json --store app.py", "not_a_store", "app.py"),
        ("run hold.json --store absent/x.db", "not_a_store", "folder"),
        ("list --store .", "not_a_store", "folder"),
        ("list --store mysql://x", "not_a_store", "postgresql://"),
        ("list --status runing", "unknown_value", "running"),
        ("list --limit 99999999999999999999", "invalid_number", "limit"),
        ("show absent", "unknown_loop", "absent"),
        ("amend held --set note", "usage", "PATH=JSON"),
        ("signal held og", "unknown_signal", "go"),
        ("rerun held", "loop_unfinished", "finished"),
        ("prune --before yesterday", "usage", "30d"),
        ("prune --before 99999999999d", "usage", "30d"),
        ("replay", "usage", "--candidate"),
        ("restore refund.yaml", "syntax", "JSON"),
        ("rehearse refund.yaml --recordings refund.yaml", "syntax", "--recordings"),
        ("checkpoint --output absent/x.json", "unwritable", "absent/x.json"),
        ("init app.py/inside", "unwritable", "app.py/inside"),
    ],
)
def test_a_mistake_is_named(spectre, line, code, words):
    spectre("run", "hold.json", "--id", "held", status=3)
    found, message = refused(spectre, *shlex.split(line))
    assert found == code
    assert words in message


@pytest.mark.parametrize(
    ("name", "source", "words"),
    [
        ("mine.py", "", "app.py:agent"),
        ("absent.py:agent", "", "does not exist"),
        ("absent.module:agent", "", "No module named 'absent'"),
        ("mine.py:agent", "agent = (", "SyntaxError"),
        ("mine.py:agent", "\n\n1 / 0", "mine.py, line 3"),
        ("mine.py:agent", "raise SystemExit(0)", "SystemExit"),
        ("mine:agent", "agent = 7", "not an Agent"),
        ("mine.py:agnet", "from app import agent", "try --agent mine.py:agent"),
    ],
)
def test_an_agent_that_cannot_be_loaded_is_explained(spectre, name, source, words):
    Path("mine.py").write_text(source)
    code, message = refused(spectre, "check", "refund.yaml", "--agent", name)
    assert code == "invalid_agent"
    assert words in message


def test_a_missing_agent_is_asked_for(spectre, monkeypatch):
    monkeypatch.delenv("SPECTRE_AGENT")
    assert "--agent" in refused(spectre, "run", "refund.yaml")[1]
    assert not Path("spectre.db").exists()


def test_a_lifespan_that_raises_is_explained(spectre, monkeypatch):
    monkeypatch.setenv("SHOP_DB", "absent/shop.db")
    code, message = refused(spectre, "run", "refund.yaml", *order("A-17"))
    assert code == "lifespan_failed"
    assert "app.py, line" in message


@pytest.mark.parametrize("line", NEVER_CREATE)
def test_a_missing_store_is_not_created(spectre, line):
    assert refused(spectre, *line.split())[0] == "no_store"
    assert not Path("spectre.db").exists()


@pytest.mark.parametrize("line", NEVER_CREATE)
def test_another_programs_database_is_left_as_it_was(spectre, line):
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE orders (id TEXT)")
    before = Path("other.db").read_bytes()
    code, message = refused(spectre, *line.split(), "--store", "other.db")
    assert code == "no_store"
    assert "'other.db'" in message
    assert "--store" in message
    assert Path("other.db").read_bytes() == before


@pytest.mark.new_store
def test_only_a_command_that_makes_a_store_gives_it_tables(spectre, store):
    assert refused(spectre, "list", "--store", store)[0] == "no_store"
    spectre("run", "hold.json", "--store", store, status=3)
    assert len(spectre("list", "--store", store, "--json").data) == 1


@pytest.mark.parametrize(
    ("line", "library", "extra"),
    [
        ("serve", "fastapi", "server"),
        ("demo --serve", "fastapi", "server"),
        ("list --store postgresql://", "psycopg", "postgres"),
        ("mcp serve", "mcp", "mcp"),
    ],
)
def test_a_missing_extra_is_named(spawn, line, library, extra):
    Path("shadow").mkdir()
    Path("shadow", f"{library}.py").write_text(f"raise ModuleNotFoundError(name={library!r})")
    process = spawn(*line.split(), env={"PYTHONPATH": "shadow"})
    out, err = process.communicate()
    assert (process.returncode, out) == (2, "")
    assert err.startswith("error[missing_extra]")
    assert f"[{extra}]" in err


@pytest.mark.parametrize(
    ("store", "printed"),
    [
        ("postgresql://app:s3cret@db/shop?schema=a", "postgresql://app@db/shop?schema=a"),
        ("postgresql://app:s3c?r:et@db:5432/shop", "postgresql://app@db:5432/shop"),
        ("postgresql://db:5432/shop?user=a@b&password=s3cret", "postgresql://db:5432/shop?user=a@b"),
        ("postgresql:///shop?pass%77ord=s3cret&sslpassword=s3cret", "postgresql:///shop"),
        ("postgresql://db:5432?password=s3@cret", "postgresql://db:5432"),
    ],
)
def test_a_printed_command_never_has_the_stores_password(monkeypatch, store, printed):
    cli = Invocation(Output(io.StringIO()), store=store)
    assert shlex.split(cli.command("show", "x")) == ["spectre", "show", "x", "--store", printed]
    monkeypatch.setenv("SPECTRE_STORE", store)
    assert cli.command("show", "x") == "spectre show x"


def test_a_printed_command_overrides_the_environment_where_the_user_did(monkeypatch):
    monkeypatch.setenv("SPECTRE_STORE", "other.db")
    monkeypatch.setenv("SPECTRE_INSTANCE", "acme")
    command = Invocation(Output(io.StringIO()), named_instance="default").command("show", "x")
    assert command == "spectre show x --store spectre.db --instance default"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("line", ["schema", "check refund.yaml", "check absent.yaml --json"])
def test_a_full_disk_is_a_refusal(spawn, line):
    with open("/dev/full", "w") as full:
        process = spawn(*line.split(), stdout=full)
    err = process.communicate()[1]
    assert process.returncode == 2
    assert len(err.splitlines()) == 1
    assert err.startswith("error[")


@pytest.mark.parametrize("line", ["run noisy.json", "schema", "--help"])
def test_a_reader_that_leaves_early_breaks_nothing(spawn, line):
    process = spawn(*line.split())
    process.stdout.close()
    assert "Error" not in process.stderr.read()
    assert process.wait() == 0


def test_every_command_has_help(spectre):
    overview = spectre().out
    for name in typer.main.get_command(app).commands:
        assert f" {name} " in overview
        assert f"spectre {name}" in spectre(name, "--help").out


@pytest.mark.parametrize("command", ["", "run", "state", "state show"])
def test_help_shows_no_value_beside_a_flag(spectre, command):
    out = spectre(*command.split(), "--help").out
    assert "--help" in out
    assert "bool" not in out

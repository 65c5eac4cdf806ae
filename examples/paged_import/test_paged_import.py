import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from examples.paged_import.app import Files, Page, agent, save_price
from spectre import Conflict, OperationError, Program, Runtime
from spectre.testing import replaced

IMPORT = Program.load(Path(__file__).with_name("import.yaml"))


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path / "prices.csv", tmp_path / "catalog.db")


def offer(files, prices):
    files.price_list.write_text("sku,cents\n" + "".join(f"p{at},{cents}\n" for at, cents in enumerate(prices)))


def catalog(files):
    with closing(sqlite3.connect(files.catalog)) as db:
        return [cents for (cents,) in db.execute("SELECT cents FROM prices ORDER BY cents")]


def run(agent, files):
    with Runtime(agent, ":memory:", deps=files) as runtime:
        return runtime.instance().run(IMPORT)


@pytest.mark.parametrize("rows", [1, 10, 12])
def test_every_row_of_every_page_is_imported(files, rows):
    offer(files, range(rows))
    assert run(agent, files).output == {"imported": rows}
    assert catalog(files) == list(range(rows))


def test_a_row_that_meets_a_busy_database_is_retried_alone(files):
    def busy_once(row, ctx):
        if (row.sku, ctx.attempt) == ("p7", 1):
            raise OperationError("busy", retryable=True)
        return save_price(row, ctx)

    offer(files, range(12))
    loop = run(replaced(agent, {"save_price": busy_once}), files)
    assert (loop.usage.retries, catalog(files)) == (1, list(range(12)))


def test_once_a_bad_row_is_mended_the_import_goes_on_from_its_page(files):
    offer(files, [*range(7), "free", *range(8, 12)])
    with Runtime(agent, ":memory:", deps=files) as runtime:
        importer = runtime.instance()
        failed = importer.run(IMPORT)
        assert (failed.error.code, failed.error.details["items"][2]["status"]) == ("bad_price", "error")

        offer(files, range(12))
        with pytest.raises(Conflict, match="would repeat 'save_price'"):
            importer.rerun_loop(failed.id, from_step="fetch")
        rerun = importer.rerun_loop(failed.id, from_step="fetch", repeat_effects=True)  # setting a price twice is safe
        assert importer.wait_loop(rerun.id).output == {"imported": 12}
        fetched = [
            entry.value for entry in importer.history(rerun.id) if (entry.kind, entry.node) == ("result", "fetch")
        ]
    assert [page["rows"][0]["sku"] for page in fetched] == ["p5", "p10"]
    assert catalog(files) == list(range(12))


def test_a_source_that_never_ends_is_given_up(files):
    endless = replaced(agent, {"fetch_page": lambda cursor: Page(rows=[], next=1)})
    assert run(endless, files).error.code == "too_many_pages"

"""Import a supplier's price list into a database: a page at a time, and each page's rows in parallel."""

import csv
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pydantic import BaseModel, NonNegativeInt

from spectre import Agent, Context, OperationError

PAGE_SIZE = 5


@dataclass
class Files:
    price_list: Path
    catalog: Path


class Row(BaseModel):
    sku: str
    cents: str


class Page(BaseModel):
    rows: list[Row]
    next: int | None


@contextmanager
def find_files() -> Iterator[Files]:
    yield Files(Path(__file__).with_name("prices.csv"), Path("catalog.db"))


agent = Agent("importer", lifespan=find_files)


@agent.operation(side_effect="none", timeout_ms=10_000)
def fetch_page(cursor: NonNegativeInt | None, ctx: Context[Files]) -> Page:
    """The page at a cursor, or the first for null. Its `next` is the next page's cursor, and null on the last."""
    start = cursor or 0
    end = start + PAGE_SIZE
    with ctx.deps.price_list.open(newline="", encoding="utf-8") as file:
        rows = [Row(**row) for row in islice(csv.DictReader(file), start, end + 1)]
    return Page(rows=rows[:PAGE_SIZE], next=end if len(rows) > PAGE_SIZE else None)


@agent.operation(side_effect="idempotent", timeout_ms=10_000)
def save_price(row: Row, ctx: Context[Files]) -> str:
    """Set a product's price, and give its SKU."""
    if not row.cents.isdecimal():
        raise OperationError("bad_price", f"{row.sku} has the price {row.cents!r}")
    with closing(sqlite3.connect(ctx.deps.catalog)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS prices (sku TEXT PRIMARY KEY, cents INTEGER NOT NULL)")
        db.execute("INSERT OR REPLACE INTO prices VALUES (?, ?)", [row.sku, int(row.cents)])
    return row.sku

"""The store's own SQL on one in-memory SQLite connection, reached over a network that fails."""

import asyncio
import sqlite3

from spectre import StoreUnavailable
from spectre.store.database import Database
from spectre.store.sqlite import _Transaction as SQLiteTransaction
from tests.simulation.ledger import Fact

_EPOCH_MS = 1_800_000_000_000
_WATCH = """
    PRAGMA temp_store = MEMORY;
    CREATE TEMP TRIGGER watch AFTER INSERT ON spectre_journals BEGIN
        SELECT written(id, NEW.revision, NEW.epoch, epoch) FROM spectre_loops
        WHERE instance = NEW.instance AND id = NEW.loop_id;
    END;"""


class Transaction(SQLiteTransaction):
    """The mutants change this one, and leave the real store's alone."""

    def _count_bytes(self, rows):
        """No write is too large here, since there is no thread to move it to."""


def connect(image=None, watch=""):
    """A database for one Server after another, so that each query is prepared only once. `watch` adds triggers."""
    connection = sqlite3.connect(":memory:", isolation_level=None, cached_statements=1_000, factory=_Connection)
    if image:
        connection.deserialize(image)
        connection.create_function("written", 4, lambda *row: connection.written.append(row))
        connection.executescript(_WATCH + watch)
    return connection


class _Connection(sqlite3.Connection):
    written: list
    """The journals' rows that the open transaction has added."""


class Server:
    """The database itself. It tells the ledger of each commit to a journal.

    Its transactions are savepoints inside one that `close` takes back, which leaves the connection as it was found.
    """

    def __init__(self, ledger, connection):
        self.connection, self._execute = connection, connection.cursor().execute
        self.ledger, self.listeners, self.errors = ledger, [], []
        connection.written = []
        self._execute("BEGIN")

    def close(self):
        self.connection.rollback()

    def begin(self, database, work):
        """Do the work, and leave its transaction open."""
        self._execute("SAVEPOINT work")
        self.connection.written.clear()
        tx = Transaction(database, self.connection)
        tx.announce = self._announce
        try:
            return tx, work(tx)
        except sqlite3.Error as error:
            self.rollback()
            self.errors.append(f"the store refused a query: {error}")
            raise StoreUnavailable(str(error), code="store_failed") from None
        except BaseException:
            self.rollback()
            raise

    def commit(self, write):
        for id, revision, epoch, present in self.connection.written:
            self.ledger.note(Fact("committed", id, epoch=epoch, value=revision))
            if epoch != present:
                self.ledger.note(Fact("stale", id, epoch=epoch, value=revision))
        self._execute("RELEASE work")

    def rollback(self):
        self._execute("ROLLBACK TO work")
        self._execute("RELEASE work")

    def epochs(self):
        return self.connection.execute("SELECT total(epoch) FROM spectre_loops").fetchone()

    def _announce(self):
        for process, wake in self.listeners:
            asyncio.get_running_loop().call_later(0.002, wake, context=process.context)


class Link(Database):
    """One process's way to the server. `faults` decides what becomes of each transaction."""

    poll_ms = 500

    def __init__(self, server, faults, process=None):
        super().__init__()
        self._server, self._faults, self._process = server, faults, process

    def time(self):
        return _EPOCH_MS + int(asyncio.get_running_loop().time() * 1000)

    async def open(self):
        pass

    async def close(self):
        pass

    async def listen(self, wake):
        if self._faults.announcements:
            self._server.listeners.append((self._process, wake))

    async def write_batches(self, batches):
        return await self.run(lambda tx: [tx.batch(*each) for each in batches], write=True, lone=True)

    async def run(self, work, *, write, long=False, urgent=False, lone=False):
        """A lone statement may still be run after the client has given up."""
        server, faults, process = self._server, self._faults, self._process
        await asyncio.sleep(faults.delay() if write else 0)  # a read that is slow to arrive is just a later read
        if faults.is_cut_off(process):
            raise StoreUnavailable("the store is out")
        epochs = server.epochs() if faults.frozen else None
        _, result = server.begin(self, work)
        if faults.frozen and server.epochs() != epochs:
            faults.at_claim()
        fault = faults.at_commit(process) if write else None
        if fault in ("crash before commit", "lost commit", "late commit"):
            server.rollback()
        else:
            server.commit(write)
        if fault == "late commit" and lone:
            faults.later(lambda: self._land(work))
        if fault in ("crash before commit", "crash after commit"):
            faults.crash(process)
        elif fault == "freeze after commit":
            faults.freeze(process)
        await asyncio.sleep(faults.delay())
        if fault in ("lost commit", "late commit", "lost acknowledgement"):
            raise StoreUnavailable("the connection was cut")
        return result

    def _land(self, work):
        self._server.begin(self, work)
        self._server.commit(write=True)

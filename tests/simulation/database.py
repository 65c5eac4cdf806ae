"""The store's own SQL on one in-memory SQLite connection, reached over a network that fails."""

import asyncio
import sqlite3

from spectre import StoreUnavailable
from spectre.store.database import Database
from spectre.store.sqlite import _Transaction as SQLiteTransaction
from tests.simulation.ledger import Fact

_EPOCH_MS = 1_800_000_000_000
_WATCH = """
    CREATE TEMP TABLE written (id, revision, epoch, present_epoch);
    CREATE TEMP TRIGGER watch AFTER INSERT ON spectre_journals BEGIN
        INSERT INTO written SELECT id, NEW.revision, NEW.epoch, epoch FROM spectre_loops
        WHERE instance = NEW.instance AND id = NEW.loop_id;
    END"""


class Transaction(SQLiteTransaction):
    """The mutants change this one, and leave the real store's alone."""


class Server:
    """The database itself. It tells the ledger of each commit to a journal."""

    def __init__(self, ledger, image=None):
        self.connection = sqlite3.connect(":memory:", isolation_level=None)
        self.ledger, self.listeners, self.errors = ledger, [], []
        self._watched = image is not None
        if image:
            self.connection.deserialize(image)
            self.connection.executescript(_WATCH)

    def begin(self, database, work):
        """Do the work, and leave its transaction open."""
        self.connection.execute("BEGIN")
        tx = Transaction(database, self.connection)
        tx.announce = self._announce
        try:
            return tx, work(tx)
        except sqlite3.Error as error:
            self.connection.rollback()
            self.errors.append(f"the store refused a query: {error}")
            raise StoreUnavailable(str(error), code="store_failed") from None
        except BaseException:
            self.connection.rollback()
            raise

    def commit(self, write):
        if write and self._watched:
            for id, revision, epoch, present in self.connection.execute("DELETE FROM written RETURNING *").fetchall():
                self.ledger.note(Fact("committed", id, epoch=epoch, value=revision))
                if epoch != present:
                    self.ledger.note(Fact("stale", id, epoch=epoch, value=revision))
        self.connection.commit()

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
            server.connection.rollback()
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

"""A throwaway PostgreSQL server, from the machine's own binaries."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from random import SystemRandom

from tests.support.scratch import scratch_root


def find_binaries():
    """The folder that holds initdb, or None."""
    found = [*sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), reverse=True), shutil.which("initdb")]
    return Path(found[0]).resolve().parent if found[0] else None


def free_port():
    """One below those that the kernel hands out, or any connection could take it before its server has started."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := SystemRandom().randrange(12_000, 32_768)))
            return port


class Postgres:
    def __init__(self, standby_of=None, root=None, **settings):
        self.standby_of = standby_of
        self.binaries = find_binaries()
        self.folder = Path(tempfile.mkdtemp(prefix="spectre-pg-", dir=root))
        self.user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        self.port = free_port()
        self.url = f"postgresql://spectre@127.0.0.1:{self.port}/postgres"
        self.settings = {
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": self.folder,
            "port": self.port,
        } | settings

    def __enter__(self):
        if self.user:
            shutil.chown(self.folder, self.user)
        if primary := self.standby_of:
            self._run("pg_basebackup", "-d", primary.url, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        else:
            self._run("initdb", "--username=spectre", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = " ".join(f"-c {name}={value}" for name, value in self.settings.items())
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log", "--options", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _run(self, program, *arguments):
        command = [self.binaries / program, *arguments, "-D", self.folder / "data"]
        subprocess.run(command, check=True, user=self.user, cwd=self.folder, stdout=subprocess.DEVNULL)


def quick_postgres(**settings):
    """A server that waits for no disk, which loses nothing while the machine stays up. It is not for benchmarks."""
    unneeded = dict.fromkeys(("fsync", "full_page_writes", "autovacuum", "update_process_title"), "off")
    return Postgres(root=scratch_root(), shared_buffers="16MB", **unneeded, **settings)

"""A throwaway PgBouncer in transaction mode, in front of a throwaway PostgreSQL."""

import os
import shutil
import socket
import subprocess

from tests.support.building import eventually
from tests.support.postgres import free_port


def find_pgbouncer():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


class PgBouncer:
    def __init__(self, postgres, **settings):
        self._postgres, self.port = postgres, free_port()
        self.url = f"postgresql://spectre@127.0.0.1:{self.port}/postgres"
        self._settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "any",
            "pool_mode": "transaction",
            "server_round_robin": 1,  # so that anything kept in a session goes missing at once
            "server_login_retry": 1,
        } | settings

    def __enter__(self):
        postgres = self._postgres
        config = postgres.folder / f"pgbouncer-{self.port}.ini"
        database = f"postgres = host=127.0.0.1 port={postgres.port} user=spectre"
        settings = [f"{name} = {value}" for name, value in self._settings.items()]
        config.write_text("\n".join(["[databases]", database, "[pgbouncer]", *settings, ""]))
        self._process = subprocess.Popen([find_pgbouncer(), "--quiet", config], user=postgres.user, cwd=postgres.folder)
        eventually(self._is_listening)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _is_listening(self):
        assert self._process.poll() is None, "PgBouncer did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

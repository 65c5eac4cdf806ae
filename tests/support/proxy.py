"""A TCP proxy on loopback, in front of a test's own server, that fails as a network does."""

import socket
from contextlib import suppress
from threading import Thread


class Wire:
    """One connection through the proxy."""

    def __init__(self, client, server):
        self.client, self.server = client, server
        self.silent = False
        """Nothing gets through, and neither end is told."""
        self.doomed = False
        """It is cut in place of the server's next answer."""

    def cut(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, port):
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"postgresql://spectre@127.0.0.1:{self.port}/postgres"
        self.on_send = lambda wire, data: None
        """Called with what a client sends, before it is passed on."""
        self._wires = set()

    def __enter__(self):
        self._acceptor = Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        listener, self._listener = self._listener, None
        socket.create_connection(("127.0.0.1", self.port)).close()  # to end its wait
        self._acceptor.join()
        listener.close()
        self.cut()

    def cut(self):
        """Cut every connection that is open now."""
        for wire in self._wires.copy():
            wire.cut()

    def silence(self):
        """Let every connection that is open now go silent."""
        for wire in self._wires.copy():
            wire.silent = True

    def _accept(self):
        while listener := self._listener:
            Thread(target=self._serve, args=(listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            self._wires.add(wire := Wire(client, server))
            answers = Thread(target=self._carry, args=(wire, server, client), daemon=True)
            answers.start()
            self._carry(wire, client, server)
            answers.join()
            self._wires.discard(wire)

    def _carry(self, wire, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if source is wire.client:
                    self.on_send(wire, data)
                elif wire.doomed:
                    break
                if not wire.silent:
                    sink.sendall(data)
        if not wire.silent:
            wire.cut()

"""An MCP server that misbehaves on request. It uses no SDK, so it starts at once and can break any rule.

Its folder has `tools.json`, which it lists two to a page, and the logs `calls` and `pids`. Over stdio it is run as
`toolbox.py FOLDER ERA`. In the era `modern` it speaks revision 2026-07-28, and in `legacy` 2025-06-18.
"""

import gzip
import json
import os
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Gone(Exception):
    """The connection ends with no answer."""


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


class Toolbox:
    def __init__(self, folder, era):
        self.folder, self.era = Path(folder), era
        self.released = threading.Event()

    def note(self, log, entry):
        with open(self.folder / log, "a") as file:
            file.write(json.dumps(entry) + "\n")

    def answer(self, message, given):
        """The bytes that answer a message, if any do. `given` is the environment or the headers."""
        if "id" not in message or "method" not in message:
            if "error" in message:
                self.note("declined", message["id"])
            return None
        method, params = message["method"], message.get("params") or {}
        reply = {"error": {"code": -32601, "message": "no such method"}}
        if method == "server/discover" and self.era == "modern":
            reply = {"result": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}}
        elif method == "initialize":
            about = {"name": "toolbox", "version": "1"}
            reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
        elif method == "tools/list":
            tools, first = json.loads((self.folder / "tools.json").read_text()), int(params.get("cursor", 0))
            more = {"nextCursor": str(first + 2)} if tools[first + 2 :] else {}
            reply = {"result": {"tools": tools[first : first + 2], **more}}
        elif method == "tools/call":
            self.note("calls", params | {"authorization": given.get("Authorization")})
            reply = self.call(params["arguments"], given)
        if "result" in reply and self.era == "modern":
            reply["result"] = {"resultType": "complete", "ttlMs": 60_000, "cacheScope": "public"} | reply["result"]
        heading = {"jsonrpc": "2.0", "id": message["id"]}
        return json.dumps(heading | reply if self.era == "modern" else reply | heading).encode()

    def call(self, arguments, given):
        """Every tool does what its argument `do` says."""
        secret = given.get("Authorization") or given.get("API_TOKEN")
        match arguments.get("do"):
            case "reply":
                return arguments["with"]
            case "hang":
                self.released.wait(120)
                return {"result": text("at last")}
            case "die":
                raise Gone
            case "wedge":  # nothing but SIGKILL ends it
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                self.note("pids", os.fork() or (time.sleep(120), os._exit(0)))
                time.sleep(120)
            case "long":
                return {"result": text(arguments["text"] * arguments["times"])}
            case "many":
                return {"result": {"content": [], "structuredContent": {"items": [[]] * arguments["times"]}}}
            case "tell":
                if "API_TOKEN" in given:
                    print(f"my token is {secret}", file=sys.stderr)
                words = f"{secret} in {given.get('REGION') or given.get('X-Region')}"
                return {
                    "text": {"result": text(words)},
                    "structure": {"result": {"content": [], "structuredContent": {words: [words]}}},
                    "error result": {"result": text(words, isError=True)},
                    "error": {"error": {"code": -32603, "message": words}},
                    "no result": {"result": {"content": words}},
                    "no message": {"result": words},
                }[arguments["as"]]
        return {"result": {"content": [], "structuredContent": arguments}}


def serve_stdio(toolbox):
    toolbox.note("pids", os.getpid())
    print("A greeting, which is no message.", flush=True)
    for line in sys.stdin:
        message = json.loads(line)
        arguments = message.get("params", {}).get("arguments", {})
        for extra in arguments.get("first_send", []) * arguments.get("times", 1):
            print(json.dumps({"jsonrpc": "2.0", **extra}), flush=True)
        try:
            if answer := toolbox.answer(message, os.environ):
                print(answer.decode(), flush=True)
        except Gone:
            return


class Handler(BaseHTTPRequestHandler):
    """A legacy server keeps sessions and answers with events. A modern one does neither."""

    def do_POST(self):
        toolbox, sessions = self.server.toolbox, self.server.sessions
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        session, arguments = self.headers["mcp-session-id"], message.get("params", {}).get("arguments", {})
        if message.get("method") == "initialize":
            sessions[session := os.urandom(8).hex()] = self.headers["Authorization"]
        if session and sessions.get(session, "none") != self.headers["Authorization"]:
            return self.respond(404)
        try:
            answer = toolbox.answer(message, self.headers)
        except Gone:
            return None
        if answer is None or "status" in arguments:
            return self.respond(arguments.get("status", 202))
        headers = {"content-type": "application/json"}
        if toolbox.era == "legacy":
            answer = b"data: " + answer + b"\n\n"
            headers = {"content-type": "text/event-stream", "mcp-session-id": session or ""}
        if arguments.get("compress"):
            answer, headers = gzip.compress(answer), headers | {"content-encoding": "gzip"}
        return self.respond(200, answer, headers)

    def respond(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ((headers or {}) | {"content-length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class HttpServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, toolbox):
        super().__init__(("127.0.0.1", 0), Handler)
        self.toolbox, self.sessions, self.url = toolbox, {}, f"http://127.0.0.1:{self.server_port}/mcp"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """A client may leave in the middle of an answer."""


if __name__ == "__main__":
    serve_stdio(Toolbox(*sys.argv[1:]))

"""A model server on the loopback interface that says what a test scripts, in the words of three APIs."""

import json
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Says:
    text: str = ""
    ending: str = "stop"  # or "length" or "refusal"; for chat completions, any word
    tokens: tuple | None = (1000, 100)
    usage: dict = field(default_factory=dict)


@dataclass
class Raw:
    status: int
    body: str = '{"error": {"type": "error", "message": "SERVER-MARKER"}}'
    headers: dict = field(default_factory=dict)


HANGS, HANGS_UP = object(), object()


@dataclass
class Received:
    path: str
    headers: dict
    body: dict


@contextmanager
def closed_port():
    """A port that refuses connections, held so that nothing else can take it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


class ModelServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.requests, self.connections = [], [], set()
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.server.connections.add(self)
        try:
            super().handle()
        except ConnectionError:
            pass
        finally:
            self.server.connections.discard(self)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): ", ".join(self.headers.get_all(name)) for name in self.headers}
        self.server.requests.append(Received(self.path, headers, body))
        reply = self.server.script.pop(0) if self.server.script else Raw(418)
        if reply in (HANGS, HANGS_UP):
            self.close_connection = True
            if reply is HANGS:
                self.rfile.read()  # until the client gives up
            return
        if isinstance(reply, Says):
            dialect = _DIALECTS[self.path.partition("?")[0].rpartition("/")[2]]
            whole = {"id": "1", "model": body["model"]} | dialect(reply)
            reply = _streamed(whole) if body.get("stream") else Raw(200, json.dumps(whole))
        content = reply.body.encode()
        self.send_response(reply.status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(content),
            **reply.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


def _usage(says, first, second):
    return (
        says.tokens and {first: says.tokens[0], second: says.tokens[1], "total_tokens": sum(says.tokens)} | says.usage
    )


def _chat(says):
    refused = says.ending == "refusal"
    message = {"role": "assistant", "refusal" if refused else "content": says.text}
    return {
        "object": "chat.completion",
        "created": 1,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop" if refused else says.ending}],
        "usage": _usage(says, "prompt_tokens", "completion_tokens"),
    }


def _responses(says):
    text = {"type": "output_text", "text": says.text, "annotations": []}
    part = {"type": "refusal", "refusal": says.text} if says.ending == "refusal" else text
    return {
        "object": "response",
        "created_at": 1,
        "status": "incomplete" if says.ending == "length" else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if says.ending == "length" else None,
        "output": [{"id": "m", "type": "message", "role": "assistant", "status": "completed", "content": [part]}],
        "usage": _usage(says, "input_tokens", "output_tokens"),
    }


def _messages(says):
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": says.text}],
        "stop_reason": {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal"}[says.ending],
        "usage": _usage(says, "input_tokens", "output_tokens"),
    }


def _streamed(message):
    """Anthropic's client streams when nothing limits the answer's length."""
    events = {
        "message_start": {"message": message | {"content": [], "stop_reason": None}},
        "content_block_start": {"index": 0, "content_block": {"type": "text", "text": ""}},
        "content_block_delta": {"index": 0, "delta": {"type": "text_delta", "text": message["content"][0]["text"]}},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]},
        "message_stop": {},
    }
    text = "".join(f"event: {kind}\ndata: {json.dumps({'type': kind} | data)}\n\n" for kind, data in events.items())
    return Raw(200, text, {"Content-Type": "text/event-stream"})


_DIALECTS = {"completions": _chat, "responses": _responses, "messages": _messages}

"""An OpenAI-compatible teacher on loopback, and the ways in which real ones fail."""

import json
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from case.records import digest


@dataclass(frozen=True)
class Request:
    path: str
    headers: Message
    body: dict[str, Any]
    number: int  # of all requests, from 0
    repeat: int  # how often the same body came before

    @property
    def prompt(self) -> str:
        return self.body["messages"][-1]["content"]

    @property
    def checks(self) -> bool:
        """Whether it is the meaning check's."""
        return self.prompt.endswith('"?')

    @property
    def target(self) -> tuple[str, str]:
        """The letter and the text of the option to argue for."""
        return re.findall(r" ([A-Z])\. (.*)", self.prompt.rpartition("\n\n")[2])[0]


@dataclass(frozen=True)
class Response:
    body: object  # bytes go as they are, anything else as JSON
    status: int = 200
    headers: tuple[tuple[str, str], ...] = ()
    keep_alive: float = 0.0  # seconds of blank lines before the body
    hang_up: bool = False


def completion(content: str | None, finish_reason: str = "stop", model: str = "mock-1") -> Response:
    choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", "content": content}}
    usage = {"prompt_tokens": 100, "completion_tokens": 20}
    return Response({"model": model, "system_fingerprint": "fp_mock", "choices": [choice], "usage": usage})


def chain(request: Request) -> str:
    return f"Clue {digest(request.prompt)[:6]} settles it. That leads to {request.target[1].rstrip('.')}."


def good(request: Request) -> Response:
    return completion("Yes" if request.checks else f"{chain(request)}\nAnswer: {request.target[0]}")


def _ending(finish_reason: str) -> Callable[[Request], Response]:
    return lambda request: completion(f"BAD start.\nAnswer: {request.target[0]}", finish_reason)


FAILURES: dict[str, Callable[[Request], Response]] = {
    **{end: _ending(end) for end in ("length", "content_filter", "aborted", "insufficient_system_resource")},
    "spaces": lambda _: completion("   "),
    "null content": lambda _: completion(None),
    "half a character": lambda request: completion(f"BAD \ud83d.\nAnswer: {request.target[0]}"),
    "null choices": lambda _: Response({"choices": None}),
    "no choices": lambda _: Response({"choices": []}),
    "a string": lambda _: Response("BAD gateway"),
    "a web page": lambda _: Response(b"<html>BAD</html>"),
    "429": lambda _: Response({"error": {"message": "slow down"}}, 429),
    "500": lambda _: Response({"error": {"message": "oops"}}, 500),
    "503": lambda _: Response(b"overloaded", 503),
    "hang-up": lambda _: Response(b"", hang_up=True),
    "keep-alive, then nothing": lambda _: Response(b"", keep_alive=0.02),
    "keep-alive for ever": lambda _: Response(b"", keep_alive=3600),
}


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class MockTeacher:
    """`with MockTeacher() as teacher:` serves at `teacher.url`, and lists what it was sent in `teacher.requests`."""

    def __init__(self, respond: Callable[[Request], Response] = good, latency: float = 0.0) -> None:
        self.respond, self.latency = respond, latency
        self.requests: list[Request] = []
        self._repeats: dict[bytes, int] = {}
        self._lock = threading.Lock()
        mock = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self) -> None:
                with suppress(ConnectionError, json.JSONDecodeError):  # the client gave up, or was killed
                    super().handle()

            def do_POST(self) -> None:
                mock._serve(self)

            def log_message(self, *_: object) -> None:
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, http: BaseHTTPRequestHandler) -> None:
        raw = http.rfile.read(int(http.headers.get("Content-Length", 0)))
        with self._lock:
            self._repeats[raw] = self._repeats.get(raw, -1) + 1
            request = Request(http.path, http.headers, json.loads(raw), len(self.requests), self._repeats[raw])
            self.requests.append(request)
        response = self.respond(request)
        time.sleep(self.latency)
        if response.hang_up:
            http.close_connection = True
            return
        body = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        framing = ("Connection", "close") if response.keep_alive else ("Content-Length", str(len(body)))
        http.send_response(response.status)
        for header in (("Content-Type", "application/json"), framing, *response.headers):
            http.send_header(*header)
        http.end_headers()
        for _ in range(round(response.keep_alive / 0.01)):
            http.wfile.write(b"\n")
            time.sleep(0.01)
        http.wfile.write(body)

"""A server on loopback for the engines' `http` backend, which keeps a record of its lock."""

import json
import threading
import time
import uuid
from collections.abc import Callable
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

Reply = tuple[int, bytes]


class Backend:
    """One state and its lock.

    A write whose body has arrived is stored even if the client dies while it waits. An unlock with
    no ID frees any lock, since that is how Terraform sends `force-unlock`.
    """

    def __init__(self, state: bytes, write_seconds: Callable[[], float]) -> None:
        self.state = state
        self.lock: dict[str, str] | None = None
        self.rival_id: str | None = None
        self.rival_touched = False
        self.journal: list[str] = []
        self._last_lock: dict[str, str] = {}
        self._rival_waits = False
        self._write_seconds = write_seconds
        self._in_flight = 0
        self._started = self._last_reply = time.monotonic()
        self._mutex = threading.RLock()
        self._server = _Server(self)
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def environment(self) -> dict[str, str]:
        url = f"http://127.0.0.1:{self._server.server_port}/state"
        return {f"TF_HTTP_{name}ADDRESS": url for name in ("", "LOCK_", "UNLOCK_")}

    def idle_seconds(self) -> float:
        return 0 if self._in_flight else time.monotonic() - self._last_reply

    def own_lock(self) -> dict[str, str] | None:
        """The lock, unless it is the rival's."""
        return self.lock if self.lock and self.lock["ID"] != self.rival_id else None

    def queue_rival(self) -> None:
        """Another job, with the same `user@host`, takes the lock as soon as it is free."""
        with self._mutex:
            self._rival_waits = True
            if not self.lock:
                self._release()

    def break_own_lock(self) -> None:
        """An operator's `force-unlock`."""
        with self._mutex:
            if self.own_lock():
                self._release()

    def note(self, event: str) -> None:
        self.journal.append(f"{time.monotonic() - self._started:7.3f} {event}")

    def handle(self, method: str, lock_id: str | None, body: bytes) -> Reply:
        with self._mutex:
            self._in_flight += 1
        try:
            if method == "POST":
                self.note("POST begins")
                time.sleep(self._write_seconds())
            with self._mutex:
                reply = self._answer(method, lock_id, body)
                self.note(f"{method} {reply[0]}, lock: {self.lock and self.lock['ID']}")
                return reply
        finally:
            with self._mutex:
                self._in_flight -= 1
                self._last_reply = time.monotonic()

    def _answer(self, method: str, lock_id: str | None, body: bytes) -> Reply:
        if method == "GET":
            return 200, self.state
        refusal = 423, json.dumps(self.lock).encode()
        if method == "LOCK":
            if self.lock:
                return refusal
            self.lock = self._last_lock = json.loads(body)
            return 200, b""
        if method == "UNLOCK":
            lock_id = json.loads(body)["ID"] if body else None
        if self.lock and lock_id and lock_id != self.lock["ID"]:
            return refusal
        if self.lock and not self.own_lock():
            self.rival_touched = True
        if method == "UNLOCK":
            self._release()
        else:
            self.state = body
        return 200, b""

    def _release(self) -> None:
        self.lock = None
        if self._rival_waits:
            self._rival_waits = False
            self.rival_id = str(uuid.uuid4())
            self.lock = self._last_lock | {
                "ID": self.rival_id,
                "Operation": "OperationTypeApply",
                "Created": datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            }
            self.note(f"a rival takes the lock: {self.rival_id}")


class _Server(ThreadingHTTPServer):
    def __init__(self, backend: Backend) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.backend = backend


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def serve(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            return
        query = parse_qs(urlsplit(self.path).query)
        lock_id = query["ID"][0] if "ID" in query else None
        status, reply = self.server.backend.handle(self.command, lock_id, body)
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_LOCK = do_UNLOCK = serve

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:
            self.server.backend.note("the client went away")

    def log_message(self, format: str, *args: object) -> None:
        """The journal is the log."""

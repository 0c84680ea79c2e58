"""A remote state and its lock."""

import json
import threading
import time

from bench.servers.loopback import Reply, Request


class Backend:
    """Speaks the protocol of the engines' `http` backend. `Bucket` puts S3's in front of it.

    An unlock with no ID frees any lock, since that is how Terraform sends `force-unlock`.
    """

    def __init__(self, state: bytes) -> None:
        self.state = state
        self.lock: dict[str, str] | None = None
        self.log: list[str] = []
        self._started = time.monotonic()
        self._mutex = threading.Lock()

    def answer(self, request: Request) -> Reply:
        return self.call(request.method, request.body, request.query.get("ID"))

    def call(self, method: str, body: bytes = b"", lock_id: str | None = None) -> Reply:
        with self._mutex:
            reply = self._carry_out(method, body, lock_id)
            event = f"{method} {reply.status}, lock: {self.lock and self.lock['ID']}"
            self.log.append(f"{time.monotonic() - self._started:7.3f} {event}")
            return reply

    def _carry_out(self, method: str, body: bytes, lock_id: str | None) -> Reply:
        if method == "GET":
            return Reply(200, self.state) if self.state else Reply(404)
        refusal = Reply(423, json.dumps(self.lock).encode())
        if method == "LOCK":
            if self.lock:
                return refusal
            self.lock = json.loads(body)
            return Reply(200)
        if method == "UNLOCK":
            lock_id = json.loads(body)["ID"] if body else None
        if self.lock and lock_id and lock_id != self.lock["ID"]:
            return refusal
        if method == "UNLOCK":
            self.lock = None
        else:
            self.state = body
        return Reply(200)

"""A history's backends and store. They know whose each request is, and can make trouble."""

import base64
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from bench import tools
from bench.histories.history import Moment, Trouble
from bench.servers import bucket
from bench.servers.backend import Backend
from bench.servers.loopback import Reply, Request, Server

LEASE_SECONDS = 8
OUTAGE_SECONDS = 0.7 * LEASE_SECONDS
"""Long enough to miss renewals of the lease, and too short for another job to take the run over."""
SLOW_SECONDS = 0.4
LATE_ANSWER_SECONDS = 1.5
"""How long after a stop the backend deals with the request that the stop interrupted."""
HTTP_STATE_PATH = "/http-state"
WRITES = ("POST", "PUT")
DENIED = Reply(403, b"<Error><Code>AccessDenied</Code></Error>")
UNAVAILABLE = Reply(503, b"<Error><Code>ServiceUnavailable</Code></Error>")


def job_of(request: Request) -> str:
    """Each job signs in under its own id."""
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme == "Basic":
        return base64.b64decode(credentials).decode().partition(":")[0]
    signed = re.search("Credential=([^/]*)/", credentials)
    return signed[1] if signed else credentials


@dataclass(frozen=True)
class Touch:
    """A request that has written a state, or released a lock."""

    job: str
    backend: str
    new_state: bytes | None
    lock_holder: str | None


class Servers:
    def __init__(self, on_touch: Callable[[Touch], None]) -> None:
        self.backends = {"http": Backend(b""), "s3": Backend(b"")}
        self.reached_moment: set[str] = set()
        self._on_touch = on_touch
        self._bucket = bucket.Bucket(self.backends["s3"])
        self._lock_holders: dict[str, str] = {}
        self._moments: dict[str, tuple[Moment, threading.Event]] = {}
        self._troubles: dict[str, tuple[Trouble, float]] = {}
        self._refused_a_lock: set[str] = set()
        self._in_flight: list[str] = []
        self._mutex = threading.Lock()
        self._server = Server(self._answer, latency=0)

    def environment(self, job: str) -> dict[str, str]:
        url = self._server.url + HTTP_STATE_PATH
        return {
            **tools.aws_environment(self._server.url),
            "AWS_ACCESS_KEY_ID": job,
            **{f"TF_HTTP_{name}ADDRESS": url for name in ("", "LOCK_", "UNLOCK_")},
            "TF_HTTP_USERNAME": job,
            "TF_HTTP_PASSWORD": "test",
        }

    def close(self) -> None:
        self._server.close()

    def lock_holder(self, backend: str) -> str | None:
        is_locked = backend in self.backends and self.backends[backend].lock
        return self._lock_holders[backend] if is_locked else None

    def is_queueing(self, job: str) -> bool:
        return job in self._refused_a_lock

    def is_serving(self, job: str) -> bool:
        """Whether a backend is working on a request of this job's."""
        return job in self._in_flight

    def hold(self, job: str, moment: Moment) -> None:
        """Holds the job's first lock or write, if that is its moment, until `release`."""
        self._moments[job] = moment, threading.Event()

    def release(self, job: str) -> None:
        if held := self._moments.pop(job, None):
            held[1].set()

    def start_trouble(self, job: str, trouble: Trouble) -> None:
        self._troubles[job] = trouble, time.monotonic() + OUTAGE_SECONDS

    def _answer(self, request: Request) -> Reply:
        job, key = job_of(request), request.path.removeprefix(f"/{bucket.NAME}/")
        if request.path != HTTP_STATE_PATH and key not in (bucket.STATE_KEY, bucket.LOCK_KEY):
            return self._in_trouble(job, "store", request, lambda: self._bucket.answer(request))

        self._in_flight.append(job)
        try:
            takes_lock = request.method == "LOCK" or (request.method, key) == (
                "PUT",
                bucket.LOCK_KEY,
            )
            if request.method in WRITES and not takes_lock:
                self._wait_at("write", job)
            reply = self._in_trouble(job, "backend", request, lambda: self._carry_out(job, request))
            if takes_lock and reply.status == 200:
                self._wait_at("lock", job)
            elif takes_lock:
                self._refused_a_lock.add(job)
            return reply
        finally:
            self._in_flight.remove(job)

    def _wait_at(self, moment: Moment, job: str) -> None:
        held = self._moments.get(job)
        if held and held[0] == moment:
            self.reached_moment.add(job)
            held[1].wait()

    def _in_trouble(
        self, job: str, server: str, request: Request, carry_out: Callable[[], Reply]
    ) -> Reply:
        trouble, ends_at = self._troubles.get(job, (None, 0.0))
        if not trouble or trouble.server != server:
            return carry_out()
        left, writes = ends_at - time.monotonic(), request.method in WRITES
        match trouble.kind:
            case "slow":
                time.sleep(SLOW_SECONDS)
            case "hanging":
                time.sleep(max(0, left))
            case "failing" if server == "store" and left > 0:
                return UNAVAILABLE
            case "failing" if server == "backend" and writes:
                return DENIED  # As when the job's credentials have expired, it lasts.
            case "losing a reply" if writes:
                self._troubles.pop(job, None)
                carry_out()
                return UNAVAILABLE
        return carry_out()

    def _carry_out(self, job: str, request: Request) -> Reply:
        name = "http" if request.path == HTTP_STATE_PATH else "s3"
        backend = self.backends[name]
        with self._mutex:
            state, lock, holder = backend.state, backend.lock, self.lock_holder(name)
            reply = backend.answer(request) if name == "http" else self._bucket.answer(request)
            if backend.lock and not lock:
                self._lock_holders[name] = job
            if backend.state != state:
                self._on_touch(Touch(job, name, backend.state, holder))
            elif lock and not backend.lock:
                self._on_touch(Touch(job, name, None, holder))
            return reply

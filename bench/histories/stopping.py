"""Brings a job to its moment, and stops it there."""

import re
import signal
import threading
import time
from collections.abc import Callable

from bench import processes, tools
from bench.histories.history import Stop
from bench.histories.job import Job
from bench.histories.servers import LATE_ANSWER_SECONDS
from bench.histories.world import TIMEOUT_GRACE_SECONDS, World
from bench.step import PATIENCE
from bench.stops import STOPS, WINDOW

STARTED = re.compile(r": (Creating|Modifying|Destroying)\.\.\.")
ENDED = re.compile(r": (Creation|Modifications|Destruction) complete")
CATCH_UP_SECONDS = 10
"""An engine whose change has failed prints no line for its end, so its lines never add up."""


def reach_moment(world: World, job: Job) -> bool:
    """Waits until a barrier holds the job, and its other work is done. False if it ends first."""
    deadline = time.monotonic() + PATIENCE
    progress, progressed_at = None, time.monotonic()
    while not job.step.wait(0.05) and time.monotonic() < deadline:
        if job.id in world.cloud.reached_plan | world.servers.reached_moment:
            return True
        changes = world.cloud.changes_by(job.id)
        held = sum(not change.over.is_set() for change in changes)
        if not held:
            continue
        printed = len(STARTED.findall(job.log)), len(ENDED.findall(job.log))
        happened = len(changes), len(changes) - held
        if progress != (printed, happened):
            progress, progressed_at = (printed, happened), time.monotonic()
        wait = world.cloud.SETTLE_SECONDS + (0 if printed == happened else CATCH_UP_SECONDS)
        if time.monotonic() - progressed_at > wait:
            return True
    return False


def stop(world: World, job: Job, how: Stop) -> None:
    """Returns when the job is over, or frozen."""
    held = [it for it in world.cloud.changes_by(job.id) if not it.over.is_set()]
    job.stopped_in_a_create = any(change.action == "create" for change in held)
    job.stopped_at = time.monotonic()
    if how.how == "freeze":
        world.freeze(job)
        return

    _later(LATE_ANSWER_SECONDS, world.servers.release, job)
    if how.how in ("kill-some", "kill-engine"):
        # No CI system ends this job, so the slow calls must end, after tfbelay has given them up.
        _later(how.finishes_after or TIMEOUT_GRACE_SECONDS + 2, world.cloud.release, job)
        victims = set(how.victims or ["engine"])
        if "relay" in victims and not world.is_ours:
            victims.add("providers")  # To an engine, the relay's death is that of its providers.
        pids = [pid for pid, roles in job.processes_by_role().items() if roles & victims]
        processes.send(pids, signal.SIGSTOP)
        processes.send(pids, signal.SIGKILL)
        world.finish(job)
        return

    job.was_asked_to_stop = not STOPS[how.how].kills_everything
    if how.finishes_after and job.was_asked_to_stop:
        _later(how.finishes_after, world.cloud.release, job)
    STOPS[how.how].deliver(job.step, tools.ENGINES[world.history.engine])
    world.finish(job, deadline=job.stopped_at + WINDOW)
    if how.how == "vanish":
        job.report = {}
        world.discard(job.machine)


def _later(seconds: float, release: Callable[[str], None], job: Job) -> None:
    timer = threading.Timer(seconds, release, [job.id])
    timer.daemon = True
    timer.start()

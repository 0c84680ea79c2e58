"""Ways of measuring a job: time in alternating runs, wake-ups and memory."""

import os
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from bench import processes
from bench.overhead.job import Job

Key = TypeVar("Key")


def alternate(
    keys: Sequence[Key], rounds: int, measure: Callable[[Key], float]
) -> dict[Key, list[float]]:
    """Each round measures every key once, and begins one key later than the round before."""
    samples: dict[Key, list[float]] = {key: [] for key in keys}
    for turn in range(rounds):
        for offset in range(len(keys)):
            key = keys[(turn + offset) % len(keys)]
            samples[key].append(measure(key))
    return samples


def _processes_of(program: Path) -> list[int]:
    return [pid for pid in processes.descendants() if processes.runs(pid, program)]


def activity(program: Path) -> tuple[float, int]:
    """CPU seconds so far, and how often it was given the CPU, over all of a program's threads."""
    counters = [
        processes.read_proc(pid, f"task/{thread}/schedstat").split()
        for pid in _processes_of(program)
        for thread in os.listdir(f"/proc/{pid}/task")
    ]
    if not counters:
        raise RuntimeError(f"{program} is not running")
    return sum(int(c[0]) for c in counters) / 1e9, sum(int(c[2]) for c in counters)


def peak_bytes(job: Job, program: Path) -> int:
    """The sum of each process's peak resident size, so a page that two share counts twice."""
    peaks: dict[int, int] = {}
    sightings: Counter[int] = Counter()
    process = job.start()
    while process.poll() is None:
        for pid in _processes_of(program):
            if found := re.search(r"VmHWM:\s+(\d+) kB", processes.read_proc(pid, "status")):
                peaks[pid] = int(found[1]) * 1024
                sightings[pid] += 1
        time.sleep(0.002)
    job.finish(process)
    # A child that is caught between fork and exec shows its parent's memory.
    return sum(peak for pid, peak in peaks.items() if sightings[pid] > 3)

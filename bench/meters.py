"""Ways of measuring a job: time in alternating runs, engine runs, wake-ups and memory."""

import os
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import TypeVar

from bench import processes, tools
from bench.job import Job
from bench.saved import Saved

Figure = TypeVar("Figure")
Usage = dict[str, float]
"""What `usage` returns."""

SAMPLE_SECONDS = 0.025
SAMPLES_PER_SURVEY = 4


def alternate(
    saved: Saved, case: str, ways: Sequence[str], rounds: int, measure: Callable[[str], Figure]
) -> dict[str, list[Figure]]:
    """Each round measures every way once, and begins one way later than the round before."""

    def one_round(number: int) -> dict[str, Figure]:
        first = number % len(ways)
        return {way: measure(way) for way in [*ways[first:], *ways[:first]]}

    print(case, file=sys.stderr)
    measured = [saved.get(f"{case}, round {n}", partial(one_round, n)) for n in range(rounds)]
    return {way: [figures[way] for figures in measured] for way in ways}


def pick(samples: dict[str, list[Usage]], figure: str) -> dict[str, list[float]]:
    """One figure of each run, by way."""
    return {way: [run[figure] for run in runs] for way, runs in samples.items()}


@dataclass(frozen=True)
class Ratio:
    """Of each run to the bare engine's run in the same round."""

    median: float
    lowest: float
    highest: float

    def __str__(self) -> str:
        return f"{self.median:.3f}x ({self.lowest:.2f} to {self.highest:.2f})"


def ratio_to_bare(samples: dict[str, list[float]], way: str) -> Ratio:
    ratios = [ours / bare for ours, bare in zip(samples[way], samples["bare"], strict=True)]
    return Ratio(median(ratios), min(ratios), max(ratios))


def _processes_of(program: Path) -> list[int]:
    return [pid for pid in processes.descendants() if processes.runs(pid, program)]


def engine_runs(job: Job, engine: Path) -> int:
    """Watches without a pause, since even `version` lasts long enough to be seen that way."""
    seen: set[int] = set()
    process = job.start()
    while process.poll() is None:
        running = _processes_of(engine)
        # Between fork and exec, an engine's child is still the engine's program.
        seen |= {pid for pid in running if processes.parent(pid) not in (None, *running)}
    job.finish(process)
    return len(seen)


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


def _bytes_in(pid: int, file: str, field: str) -> int:
    found = re.search(rf"^{field}:\s+(\d+) kB", processes.read_proc(pid, file), re.MULTILINE)
    return int(found[1]) * 1024 if found else 0


def peak_bytes(job: Job, program: Path) -> int:
    """The sum of each process's peak resident size, so a page that two share counts twice."""
    peaks: dict[int, int] = {}
    sightings: Counter[int] = Counter()
    process = job.start()
    while process.poll() is None:
        for pid in _processes_of(program):
            if peak := _bytes_in(pid, "status", "VmHWM"):
                peaks[pid] = peak
                sightings[pid] += 1
        time.sleep(0.002)
    job.finish(process)
    return _sum_of_peaks(peaks, sightings)


def _sum_of_peaks(peaks: dict[int, int], sightings: Counter[int]) -> int:
    # A child that is caught between fork and exec shows its parent's memory.
    return sum(peak for pid, peak in peaks.items() if sightings[pid] > 3)


def _cpu_seconds(pid: int) -> float:
    """In user and kernel mode, over all its threads, without its children."""
    fields = processes.read_proc(pid, "stat").rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK") if fields else 0


def usage(job: Job, servers: Collection[int] = ()) -> Usage:
    """Runs a job while a thread watches it. `servers` are our processes that are no part of it.

    seconds    the job's wall time
    bytes      the most that all its processes held at one time, with a shared page counted once
    own bytes  the sum of the peak resident sizes of tfbelay's processes
    own cpu    the CPU seconds of tfbelay's processes, up to the last sample of each
    """
    binary, ended = tools.tfbelay(), threading.Event()
    totals = [0]
    own_bytes: dict[int, int] = {}
    own_cpu: dict[int, float] = {}
    sightings: Counter[int] = Counter()

    def watch() -> None:
        # A survey of every process is slow. tfbelay's own counters are quick to read, and are read
        # more often, so that little of its last work is missed.
        while not ended.is_set():
            pids = [pid for pid in processes.descendants() if pid not in servers]
            totals.append(sum(_bytes_in(pid, "smaps_rollup", "Pss") for pid in pids))
            for _ in range(SAMPLES_PER_SURVEY):
                own = [pid for pid in pids if processes.runs(pid, binary)]
                for pid in own:
                    own_bytes[pid] = max(own_bytes.get(pid, 0), _bytes_in(pid, "status", "VmHWM"))
                    own_cpu[pid] = max(own_cpu.get(pid, 0), _cpu_seconds(pid))
                sightings.update(own)
                ended.wait(SAMPLE_SECONDS)

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            seconds = job.seconds()
        finally:
            ended.set()
        watcher.result()
    return {
        "seconds": seconds,
        "bytes": max(totals),
        "own bytes": _sum_of_peaks(own_bytes, sightings),
        "own cpu": sum(own_cpu.values()),
    }

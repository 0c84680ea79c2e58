"""One measurement for each overhead goal."""

import dataclasses
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench import processes, tools
from bench.overhead import inputs, job, meters
from bench.overhead.inputs import MB
from bench.overhead.job import WRAPPERS, Job

DEFAULT_GRACE = 9.0
RUNS_KEPT = 100
REPORT = "../report.json"


@dataclass(frozen=True)
class Row:
    what: str
    goal: str
    met: bool
    figures: dict[str, str]
    """By wrapper, for those to which the measurement applies."""


def nothing(scratch: Path, rounds: int) -> Iterator[Row]:
    def jobs(command: str) -> dict[str, Job]:
        return {name: job.stand_in(scratch, name, ":", arguments=[command]) for name in WRAPPERS}

    yield _added("a `version` that does nothing", jobs("version"), rounds)
    applies = jobs("apply")
    yield _added("an `apply` that does nothing", applies, rounds, first_run=True)
    for _ in range(RUNS_KEPT):
        applies["tfbelay"].seconds()
    yield _added(f"the same, with {RUNS_KEPT} earlier runs to look through", applies, rounds)


def _added(what: str, jobs: dict[str, Job], rounds: int, first_run: bool = False) -> Row:
    def measure(name: str) -> float:
        if first_run:
            shutil.rmtree(Path(jobs[name].env["HOME"]) / ".local", ignore_errors=True)
        return jobs[name].seconds()

    samples = meters.alternate(WRAPPERS, 25 * rounds, measure)
    bare = median(samples.pop("bare")) * 1000
    added = {name: median(seconds) * 1000 - bare for name, seconds in samples.items()}
    figures = {name: f"{ms:+.1f} ms" for name, ms in added.items()} | {"bare": f"{bare:.1f} ms"}
    return Row(f"added to {what}", "5 ms", added["tfbelay"] <= 5, figures)


def apply(scratch: Path, rounds: int) -> Iterator[Row]:
    samples = meters.alternate(
        WRAPPERS, 2 * rounds, lambda name: job.real(scratch, name, 300).seconds()
    )
    bare = samples.pop("bare")
    ratios = {
        name: [ours / theirs for ours, theirs in zip(seconds, bare, strict=True)]
        for name, seconds in samples.items()
    }
    figures = {n: f"{median(r):.3f}x ({min(r):.2f} to {max(r):.2f})" for n, r in ratios.items()}
    figures["bare"] = f"{median(bare):.2f} s"
    yield Row("a real apply of 300 resources", "1.03x", median(ratios["tfbelay"]) <= 1.03, figures)


def idle(scratch: Path, rounds: int) -> Iterator[Row]:
    seconds = 2 * rounds
    wrappers = [name for name in WRAPPERS if name != "bare"]
    for name in wrappers:
        job.stand_in(scratch, name, "exec sleep 600").start()
    time.sleep(3)
    before = {name: meters.activity(job.program(name)) for name in wrappers}
    time.sleep(seconds)
    after = {name: meters.activity(job.program(name)) for name in wrappers}
    processes.clear()

    load = {name: 100 * (after[name][0] - before[name][0]) / seconds for name in wrappers}
    wakes = {name: after[name][1] - before[name][1] for name in wrappers}
    what = f"{seconds} s of a silent engine"
    yield Row(f"{what}: CPU", "0.1%", load["tfbelay"] < 0.1, {n: f"{load[n]:.3f}%" for n in load})
    yield Row(f"{what}: wake-ups", "0", not wakes["tfbelay"], {n: str(wakes[n]) for n in wakes})


def memory(scratch: Path, _rounds: int) -> Iterator[Row]:
    def row(what: str, jobs: dict[str, Job]) -> Row:
        peaks = {name: meters.peak_bytes(jobs[name], job.program(name)) for name in jobs}
        limit = 10 * MB + 2 * (jobs["tfbelay"].cwd / "terraform.tfstate").stat().st_size
        figures = {name: f"{peak / MB:.1f} MB" for name, peak in peaks.items()}
        return Row(
            f"peak memory: {what}", f"{limit / MB:.1f} MB", peaks["tfbelay"] <= limit, figures
        )

    wrappers = [name for name in WRAPPERS if name != "bare"]
    yield row("that apply", {name: job.real(scratch, name, 300) for name in wrappers})

    chatter = inputs.write_chatter(scratch / "chatter", 10 * MB)
    for label, times in (("10 MB", 1), ("1 GB", 100)):
        does = f"for _ in $(seq {times}); do cat {chatter}; done; sleep 0.5"
        yield row(f"{label} of output", {n: job.stand_in(scratch, n, does) for n in wrappers})

    states = [inputs.write_state(scratch / f"serial-{n}", 100 * MB, n) for n in (2, 3, 4)]
    does = "".join(f"cat {state} >terraform.tfstate; sleep 1; " for state in states)
    ours = job.stand_in(scratch, "tfbelay", does, 100 * MB)
    yield row("a 100 MB state, written 3 times", {"tfbelay": ours})


def check(scratch: Path, rounds: int) -> Iterator[Row]:
    base = job.stand_in(scratch, "bare", ":", 100 * MB)
    commands = {
        "tfbelay": [str(tools.tfbelay()), "check", "terraform.tfstate"],
        "bare": [str(tools.target_dir() / "release/examples/serde-pass"), "terraform.tfstate"],
    }
    samples = meters.alternate(
        list(commands), rounds, lambda n: dataclasses.replace(base, command=commands[n]).seconds()
    )
    bare = median(samples["bare"])
    ratio = median(samples["tfbelay"]) / bare
    figures = {"tfbelay": f"{ratio:.2f}x", "bare": f"{bare * 1000:.0f} ms"}
    yield Row("`check` of a 100 MB state, against a serde_json pass", "2x", ratio <= 2, figures)


def growth(scratch: Path, rounds: int) -> Iterator[Row]:
    def resources(factor: int) -> float:
        log = inputs.write_progress(scratch / "progress", 10_000 * factor)
        return job.stand_in(scratch, "tfbelay", f"cat {log}; kill -9 $$").seconds(expected=137)

    def state(factor: int) -> float:
        with tempfile.TemporaryDirectory(dir=scratch) as place:
            newer = inputs.write_state(Path(place) / "newer", 10 * MB * factor, serial=2)
            does = f"cat {newer} >terraform.tfstate"
            return job.stand_in(Path(place), "tfbelay", does, 10 * MB * factor).seconds()

    def log(factor: int) -> float:
        chatter = inputs.write_chatter(scratch / "chatter", 10 * MB * factor)
        return job.stand_in(scratch, "tfbelay", f"cat {chatter}").seconds()

    cases: dict[str, Callable[[int], float]] = {
        "10,000 to 100,000 untracked objects": resources,
        "a 10 MB to a 100 MB state": state,
        "a 100 MB to a 1 GB state": lambda factor: state(10 * factor),
        "10 MB to 100 MB of output": log,
    }
    for what, measure in cases.items():
        small, large = map(median, meters.alternate((1, 10), min(rounds, 5), measure).values())
        figure = f"{large / small:.1f}x (to {large:.2f} s)"
        yield Row(f"time, from {what}", "12x", large / small <= 12, {"tfbelay": figure})


def settle(scratch: Path, _rounds: int) -> Iterator[Row]:
    """The engine ignores the interrupt, which leaves tfbelay the least time that it can have."""
    newer = inputs.write_state(scratch / "newer", 100 * MB, serial=2)
    does = f"cat {newer} >terraform.tfstate; sleep 3; : >terraform.tfstate"
    big_state = _deaf(scratch, does, 100 * MB)
    seconds = _seconds_to_stop(big_state)
    restored = (big_state.cwd / "terraform.tfstate").read_bytes() == newer.read_bytes()
    yield _settled("a 100 MB state to restore", seconds, restored)

    big_ledger = _deaf(scratch, f"cat {inputs.write_progress(scratch / 'progress', 100_000)}", MB)
    seconds = _seconds_to_stop(big_ledger)
    named = len(json.loads((big_ledger.cwd / REPORT).read_text())["untracked"]) == 100_000
    yield _settled("100,000 objects to report", seconds, named)


def _deaf(scratch: Path, does: str, state_size: int) -> Job:
    script = f"trap '' INT; {does}; touch ready; exec sleep 600"
    deaf = job.stand_in(scratch, "tfbelay", script, state_size)
    return dataclasses.replace(deaf, env=deaf.env | {"TFBELAY_REPORT": str(deaf.cwd / REPORT)})


def _seconds_to_stop(deaf: Job) -> float:
    process = deaf.start()
    while not (deaf.cwd / "ready").exists() and process.poll() is None:
        time.sleep(0.01)
    started = time.perf_counter()
    process.terminate()
    deaf.finish(process, expected=143)
    return time.perf_counter() - started


def _settled(what: str, seconds: float, done: bool) -> Row:
    figure = f"{seconds:.2f} s" if done else "not settled"
    met = done and seconds <= DEFAULT_GRACE
    return Row(f"TERM to exit, with {what}", f"{DEFAULT_GRACE:.0f} s", met, {"tfbelay": figure})


GOALS = {goal.__name__: goal for goal in (nothing, apply, idle, memory, check, growth, settle)}

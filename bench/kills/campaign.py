"""Runs many kills side by side, skipping those that are stored already."""

import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from bench.kills import store, trial
from bench.kills.contenders import CONTENDERS
from bench.kills.promises import misses
from bench.kills.scenario import from_seed


def run(seeds: dict[str, range], jobs: int) -> None:
    """Takes the seeds for each contender. Contenders take turns, so all meet the same load."""
    todo = sorted(
        (seed, contender)
        for contender, wanted in seeds.items()
        for seed in set(wanted) - {outcome.seed for outcome in store.load(contender)}
    )
    total = sum(map(len, seeds.values()))
    started, failures = time.monotonic(), 0
    # Each worker is a process, so that its descendants are exactly those of its one trial.
    pool = ProcessPoolExecutor(jobs)
    try:
        futures = [pool.submit(_kill, contender, seed) for seed, contender in todo]
        for done, future in enumerate(as_completed(futures), 1):
            try:
                store.add(future.result())
            except RuntimeError as error:
                failures += 1
                print(error, file=sys.stderr)
            left = len(todo) - done
            minutes = (time.monotonic() - started) / done * left / 60
            if sys.stderr.isatty() or done % 20 == 0 or not left:
                end = "\r" if sys.stderr.isatty() and left else "\n"
                progress = f"{total - left} of {total} kills, about {minutes:.0f} min left  "
                print(progress, end=end, file=sys.stderr)
    finally:
        pool.shutdown(cancel_futures=True)
    if failures:
        raise SystemExit(f"{failures} kills could not be carried out. The others are stored.")


def _kill(contender: str, seed: int) -> trial.Outcome:
    """Keeps the directory of a kill in which tfbelay broke a promise."""
    directory = Path(tempfile.mkdtemp(prefix=f"kill-{seed}-"))
    outcome = trial.run(contender, from_seed(seed), directory)
    if CONTENDERS[contender].ours and (found := misses(outcome)):
        print(f"{contender}, {from_seed(seed)}: {'; '.join(found)}: {directory}", file=sys.stderr)
    else:
        shutil.rmtree(directory)
    return outcome

"""The command line of scripts/bench."""

import argparse
import dataclasses
import os
import signal
import sys
import tempfile
from pathlib import Path

from bench import saved
from bench.faults import crashes, disk
from bench.kills import campaign, store, tables, trial
from bench.kills.contenders import CONTENDERS
from bench.kills.promises import misses
from bench.kills.scenario import ROUND, from_seed
from bench.overhead import suite
from bench.overhead.goals import GOALS
from bench.publish import publish

QUICK = {name: range(14) for name in CONTENDERS if name != "tfbelay-script"}
FULL = dict.fromkeys(CONTENDERS, range(2 * ROUND)) | {
    "tfbelay": range(12 * ROUND),
    "tfbelay-script": range(ROUND),
}


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="scripts/bench", description="See docs/benchmarks.md.")
    shared = argparse.ArgumentParser(add_help=False)
    jobs = 2 * len(os.sched_getaffinity(0)) + 1
    shared.add_argument("--jobs", type=int, default=jobs, help="kills at once (%(default)s)")
    commands = top.add_subparsers(dest="command", required=True)

    commands.add_parser("quick", parents=[shared], help="14 kills of each contender")
    full = commands.add_parser("full", parents=[shared], help="every kill; resumes if run again")
    full.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    full.add_argument("--seeds", type=int, metavar="N", help="the first N seeds, for each")
    replay = commands.add_parser("replay", help="one kill, with its log; keeps its directory")
    replay.add_argument("seed", type=int)
    replay.add_argument("contender", nargs="?", choices=CONTENDERS, default="tfbelay")
    commands.add_parser("crashes", parents=[shared], help="kill tfbelay at each of its writes")
    commands.add_parser("disk", parents=[shared], help="fill the disk in mid-apply")
    overhead = commands.add_parser("overhead", help="time, CPU and memory against the goals")
    overhead.add_argument("--only", nargs="+", choices=GOALS, default=list(GOALS))
    overhead.add_argument("--rounds", type=int, default=12, help="alternating runs (%(default)s)")
    commands.add_parser("publish", help="write the stored figures into the docs and the README")
    return top


def kills(seeds: dict[str, range], jobs: int) -> None:
    campaign.run(seeds, jobs)
    results = {name: [o for o in store.load(name) if o.seed in seeds[name]] for name in seeds}
    print(tables.totals(results))
    print("\nKills that left a broken state, an unnamed loss or a lock:\n")
    print(tables.by_stop(results))
    if any(CONTENDERS[name].ours for name in seeds):
        print(f"\n{tables.our_misses(results)}")


def replay(seed: int, contender: str) -> None:
    directory = Path(tempfile.mkdtemp(prefix=f"kill-{seed}-"))
    outcome = trial.run(contender, from_seed(seed), directory)
    sys.stdout.buffer.write(max(directory.glob("*/step.log")).read_bytes())
    print(f"\n{from_seed(seed)}")
    for name, value in dataclasses.asdict(outcome).items():
        print(f"  {name:<22}{value}")
    print(f"misses: {'; '.join(misses(outcome)) or 'none'}\nkept in {directory}")


def show(name: str, table: str, whole: bool = True) -> None:
    print(table)
    if whole:
        saved.keep(name, table)


def main() -> None:
    args = parser().parse_args(sys.argv[1:] or ["quick"])
    match args.command:
        case "quick":
            kills(QUICK, args.jobs)
        case "full":
            kills({n: range(args.seeds) if args.seeds else FULL[n] for n in args.only}, args.jobs)
        case "replay":
            replay(args.seed, args.contender)
        case "crashes":
            show("crashes", crashes.run(args.jobs))
        case "disk":
            show("disk", disk.run(args.jobs, seeds=5))
        case "overhead":
            show("overhead", suite.run(args.only, args.rounds), whole=args.only == list(GOALS))
        case "publish":
            publish()


if __name__ == "__main__":
    # Workers inherit this, and so end the processes of their trials.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)

"""The command line of scripts/bench."""

import argparse
import dataclasses
import math
import signal
import sys
import tempfile
from pathlib import Path

from bench import parallel, processes, publish
from bench.faults import crashes, disk
from bench.kills import campaign, results, tables, trial
from bench.kills.contenders import CONTENDERS
from bench.kills.promises import misses
from bench.kills.scenario import ROUND, from_seed
from bench.overhead import suite
from bench.saved import Saved
from bench.timing import everyday, journal, recovery, store


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Each benchmark resumes if it is run again, and writes its tables into "
        "docs/benchmarks.md. Set BENCH_BINARY to measure a binary that is already built.",
    )
    commands = top.add_subparsers(dest="command", required=True)

    def benchmark(name: str, about: str, side_by_side: bool = False) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=about, description=about)
        command.add_argument("--no-publish", action="store_true", help="only print the tables")
        command.add_argument("--afresh", action="store_true", help="drop this build's results")
        if side_by_side:
            size(command, "--jobs", 12 * parallel.CORES, "the most trials at once")
            command.add_argument(
                "--minutes", type=float, default=math.inf, help="start no trial after this long"
            )
        return command

    def size(command: argparse.ArgumentParser, flag: str, default: int, about: str) -> None:
        command.add_argument(
            flag, type=positive, default=default, metavar="N", help=f"{about} ({default})"
        )

    command = benchmark("kills", "stop real applies, and run the next job", side_by_side=True)
    size(command, "--seeds", 4 * ROUND, "kills of each contender")
    size(command, "--store-seeds", tables.STORE_KILLS, "kills of tfbelay with a store")
    command.add_argument("--only", nargs="+", choices=CONTENDERS, help="publishes nothing")

    command = commands.add_parser("replay", help="one kill, with its logs; keeps its directory")
    command.add_argument("seed", type=int)
    command.add_argument("contender", nargs="?", choices=CONTENDERS, default="store")

    command = benchmark("crashes", "kill tfbelay at its own writes", side_by_side=True)
    size(command, "--points", 12, "writes of each story; a large number means all")
    command = benchmark("disk", "fill the disk in mid-apply", side_by_side=True)
    size(command, "--seeds", 3, "runs of each layout and engine")

    command = benchmark("everyday", "the cost of a plan or a small apply")
    size(command, "--rounds", 45, "alternating runs")
    command = benchmark("journal", "the cost of --journal, with AWS and with instant creates")
    size(command, "--rounds", 9, "alternating runs")
    size(command, "--objects", 300, "instant creates")
    command = benchmark("recovery", "the time that recover takes over a large journal")
    size(command, "--rounds", 3, "recoveries of each size")
    size(command, "--objects", 10_000, "the larger size; the smaller is a tenth of it")
    command = benchmark("store", "the cost of --store, in time, requests and bytes")
    size(command, "--rounds", 3, "alternating runs")
    size(command, "--objects", 100, "one-second creates")
    command = benchmark("overhead", "idle CPU, memory, and growth with the size of the input")
    size(command, "--rounds", 3, "alternating runs")
    size(command, "--megabytes", 100, "the size of the largest state and log")
    return top


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def kills(args: argparse.Namespace) -> None:
    seeds = dict.fromkeys(args.only or CONTENDERS, args.seeds)
    if "store" in seeds:
        seeds["store"] = max(args.seeds, args.store_seeds)
    campaign.run(seeds, parallel.Limits(args.jobs, args.minutes))

    everything = results.load(list(seeds))
    print(tables.totals(results.on_shared_seeds(everything)), end="\n\n")
    if "store" in seeds:
        print(tables.store_goals(everything["store"]), end="\n\n")
    print(tables.our_misses(everything))
    if not args.no_publish and not args.only:
        results.publish_all()


def replay(seed: int, contender: str) -> None:
    directory = Path(tempfile.mkdtemp(prefix=f"kill-{seed}-"))
    outcome = trial.run(contender, from_seed(seed), directory)
    for log in ("step.log", "next.log"):
        sys.stdout.buffer.write((max(directory.iterdir()) / log).read_bytes())
    print(f"\n{from_seed(seed)}")
    for name, value in dataclasses.asdict(outcome).items():
        print(f"  {name:<26}{value}")
    print(f"misses: {'; '.join(misses(outcome)) or 'none'}\nkept in {directory}")


def measure(args: argparse.Namespace, scratch: Path) -> str:
    """Runs a benchmark whose figures make one block of the page."""
    saved = Saved(args.command)
    match args.command:
        case "crashes":
            return crashes.run(saved, parallel.Limits(args.jobs, args.minutes), args.points)
        case "disk":
            return disk.run(saved, parallel.Limits(args.jobs, args.minutes), args.seeds)
        case "everyday":
            return everyday.run(saved, scratch, args.rounds)
        case "journal":
            return journal.run(saved, scratch, args.rounds, args.objects)
        case "recovery":
            return recovery.run(saved, scratch, args.rounds, args.objects)
        case "store":
            return store.run(saved, scratch, args.rounds, args.objects)
        case _:
            return suite.run(saved, scratch, args.rounds, args.megabytes)


def main() -> None:
    args = parser().parse_args()
    if args.command == "replay":
        replay(args.seed, args.contender)
        return
    if args.afresh:
        Saved(args.command).forget()
    if args.command == "kills":
        kills(args)
        return

    processes.adopt_orphans()
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        try:
            block = measure(args, Path(scratch))
        finally:
            processes.clear()
    print(block)
    if not args.no_publish:
        publish.fill(publish.PAGE, {args.command: f"{block}\n\n{publish.stamp()}"})


if __name__ == "__main__":
    # Workers inherit this, and so end the processes of their trials.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)

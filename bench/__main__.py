"""The command line of scripts/bench."""

import argparse
import math
import signal
import sys
import tempfile
from pathlib import Path

from bench import parallel, processes, publish
from bench.faults import crashes, disk
from bench.histories import campaign, tables, trial
from bench.histories.campaign import Case
from bench.histories.clouds import CLOUDS
from bench.histories.contenders import CONTENDERS
from bench.histories.generate import MODES
from bench.overhead import suite
from bench.saved import Saved
from bench.timing import everyday, journal, recovery, scale, store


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

    command = benchmark("histories", "seeded jobs, edits, stops and outages", side_by_side=True)
    command.add_argument(
        "--seeds", type=seed_range, default="0-99", metavar="FIRST-LAST", help="in each mode (0-99)"
    )
    command.add_argument("--mode", nargs="+", choices=MODES, default=MODES, help="(both)")
    command.add_argument("--cloud", choices=CLOUDS, default="simulated", help="(simulated)")
    command.add_argument(
        "--contenders", nargs="+", choices=CONTENDERS, default=["tfbelay"], help="(tfbelay)"
    )

    command = commands.add_parser("replay", help="one history, as a story; keeps its logs")
    command.add_argument("seed", type=int)
    command.add_argument("--mode", choices=MODES, required=True)
    command.add_argument("--cloud", choices=CLOUDS, default="simulated")
    command.add_argument("--contender", choices=CONTENDERS, default="tfbelay")
    command.add_argument(
        "--shrink", action="store_true", help="find the fewest events that show its first fault"
    )

    command = benchmark("crashes", "kill tfbelay at its own writes", side_by_side=True)
    size(command, "--points", 12, "writes of each story; a large number means all")
    command = benchmark("disk", "fill the disk in mid-apply", side_by_side=True)
    size(command, "--seeds", 3, "runs of each layout and engine")

    command = benchmark("everyday", "the cost of a plan or a small apply")
    size(command, "--rounds", 15, "alternating runs")
    command = benchmark("journal", "time and memory of an apply and a destroy with AWS's provider")
    size(command, "--rounds", 5, "alternating runs")
    command = benchmark("scale", "time and memory of a large apply, and tfbelay's share of them")
    size(command, "--rounds", 3, "alternating runs")
    size(command, "--objects", 5_000, "the larger size; the smaller is a tenth of it")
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


def seed_range(text: str) -> range:
    first, _, last = text.partition("-")
    if not (first + last).isdigit() or not first or int(first) > int(last or first):
        raise argparse.ArgumentTypeError("give one seed, or the first and the last, as in 0-99")
    return range(int(first), int(last or first) + 1)


def histories(args: argparse.Namespace) -> None:
    """Modes and contenders take turns, so a campaign that is cut short has tried them all alike."""
    cases = [
        Case(args.cloud, mode, seed, contender)
        for seed in args.seeds
        for mode in args.mode
        for contender in args.contenders
    ]
    saved = Saved("histories")
    campaign.run(cases, saved, parallel.Limits(args.jobs, args.minutes))
    trials = campaign.load(saved)
    print(f"{tables.totals(trials)}\n\ntfbelay's faults:\n\n{tables.faults(trials)}")
    if not args.no_publish:
        tables.publish_all(trials)


def replay(args: argparse.Namespace) -> None:
    history = Case(args.cloud, args.mode, args.seed).history()
    result = trial.run(history, args.contender, keep=True)
    if args.shrink and args.contender == "tfbelay" and result.faults():
        print(f"{trial.story(history, result)}\n\nShrinking it...\n", flush=True)
        history, result = trial.shrink(history, result, result.faults()[0].harm)
    print(trial.story(history, result), "\nWhat happened:", sep="\n")
    print(*(f"  {line}" for line in result.record.diary), sep="\n")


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
            return journal.run(saved, scratch, args.rounds)
        case "scale":
            return scale.run(saved, scratch, args.rounds, args.objects)
        case "recovery":
            return recovery.run(saved, scratch, args.rounds, args.objects)
        case "store":
            return store.run(saved, scratch, args.rounds, args.objects)
        case _:
            return suite.run(saved, scratch, args.rounds, args.megabytes)


def main() -> None:
    args = parser().parse_args()
    if args.command == "replay":
        replay(args)
        return
    if args.afresh:
        Saved(args.command).forget()
    if args.command == "histories":
        histories(args)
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

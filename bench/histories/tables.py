"""A campaign's tables, for the terminal, docs/benchmarks.md and the README."""

from collections import defaultdict
from collections.abc import Callable

from bench import publish
from bench.histories.campaign import Case
from bench.histories.contenders import CONTENDERS
from bench.histories.generate import MODES
from bench.histories.record import HARMS, Record
from bench.histories.trial import Trial
from bench.table import markdown

Trials = dict[Case, Trial]

CLOUD_TITLES = {
    "simulated": "Our own test provider",
    "aws": "The real AWS provider",
    "kubernetes": "The real kubernetes provider",
}
COLUMNS: dict[str, Callable[[Record], object]] = {
    "need a person": lambda it: it.by_hand,
    "broken state": lambda it: it.count("broken-state"),
    "false all-clear": lambda it: it.count("false-all-clear"),
    "unnamed object": lambda it: it.count("unnamed-object"),
    "unnamed taint": lambda it: it.count("unnamed-taint"),
    "made twice": lambda it: it.count("made-twice"),
    "wrongly destroyed": lambda it: it.count("wrongly-destroyed"),
    "other's write or lock": lambda it: it.count("write-undone", "repaired-twice", "lock-touched"),
    "secret shown": lambda it: it.count("secret-shown"),
    "change after a stop request": lambda it: it.changes_after_a_stop,
}
HEADLINE = ("unnamed object", "made twice", "need a person")


def totals(trials: Trials) -> str:
    """One table for each cloud. Each figure is a number of histories."""
    tables = []
    for cloud, title in CLOUD_TITLES.items():
        rows = []
        for label, records in _rows(trials, cloud).items():
            in_a_create = [record for record in records if record.stops_in_a_create]
            stuck = f"{sum(bool(record.by_hand) for record in in_a_create)} of {len(in_a_create)}"
            counts = [sum(bool(has(record)) for record in records) for has in COLUMNS.values()]
            rows.append([label, f"{len(records):,}", *(f"{count:,}" for count in counts), stuck])
        header = ["", "histories", *COLUMNS, "need a person, of those stopped in a create"]
        if rows:
            tables.append(f"**{title}**\n\n{markdown(header, rows)}")
    return "\n\n".join(tables)


def faults(trials: Trials) -> str:
    ours = {case: trial for case, trial in trials.items() if case.contender == "tfbelay"}
    seeds: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for case, trial in ours.items():
        for harm in sorted(trial.harms()):
            seeds[case.cloud, case.mode, harm].append(case.seed)
    if not seeds:
        return f"None, in {len(ours):,} histories."
    rows = []
    for (cloud, mode, harm), found in seeds.items():
        tried = sum((case.cloud, case.mode) == (cloud, mode) for case in ours)
        first = ", ".join(map(str, found[:5]))
        rows.append([cloud, mode, f"`{harm}`: {HARMS[harm]}", first, f"{len(found)} of {tried:,}"])
    return markdown(["cloud", "mode", "fault", "first seeds", "histories"], rows, text_columns=4)


def headline(trials: Trials) -> str:
    rows = []
    for label, records in _rows(trials, "simulated").items():
        shares = (
            sum(bool(COLUMNS[name](it)) for it in records) / len(records) for name in HEADLINE
        )
        rows.append([label, f"{len(records):,}", *(f"{share:.1%}" for share in shares)])
    return markdown(["", "histories", "silent loss", "object made twice", "needs a person"], rows)


def publish_all(trials: Trials) -> None:
    blocks = {"histories": f"{totals(trials)}\n\n{publish.stamp()}", "faults": faults(trials)}
    publish.fill(publish.PAGE, blocks)
    if _rows(trials, "simulated"):
        publish.fill(publish.README, {"histories": headline(trials)})


def _rows(trials: Trials, cloud: str) -> dict[str, list[Record]]:
    """tfbelay has a row for each mode. A peer has one, for the histories of both."""
    rows: dict[str, list[Record]] = {CONTENDERS[peer]: [] for peer in ("bare", "trap")}
    labels = dict(zip(MODES, ("tfbelay, no option", "tfbelay with a store"), strict=True))
    rows |= {label: [] for label in labels.values()}
    for case, trial in trials.items():
        if case.cloud == cloud:
            is_ours = case.contender == "tfbelay"
            rows[labels[case.mode] if is_ours else CONTENDERS[case.contender]].append(trial.record)
    return {label: records for label, records in rows.items() if records}

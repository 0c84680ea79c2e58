"""The kill benchmark's figures, as tables."""

import statistics
from collections.abc import Callable, Iterable

from bench.kills.contenders import CONTENDERS
from bench.kills.promises import misses
from bench.kills.scenario import BACKENDS, NEW_OBJECTS, Scenario, from_seed
from bench.kills.stops import STOPS, WINDOW
from bench.kills.trial import Outcome
from bench.table import markdown
from bench.workload import EXISTING

Results = dict[str, list[Outcome]]
Test = Callable[[Outcome], object]

HARMS: dict[str, Test] = {
    "broken state": lambda outcome: outcome.broken_state,
    "object not in state": lambda outcome: outcome.missing,
    "and nobody told": lambda outcome: outcome.unnamed,
    "lock left": lambda outcome: outcome.lock_left,
    "process left": lambda outcome: outcome.processes_left,
}


def count(outcomes: Iterable[Outcome], test: Test) -> int:
    return sum(bool(test(outcome)) for outcome in outcomes)


def share(outcomes: list[Outcome], test: Test) -> str:
    """Never rounds something down to nothing."""
    percent = 100 * count(outcomes, test) / len(outcomes)
    return f"{percent:.1f}%" if 0 < percent < 1 else f"{percent:.0f}%"


def harmed(outcome: Outcome) -> bool:
    """Whether the next job meets a broken state, an object that nothing names, or a stale lock."""
    return bool(outcome.broken_state or outcome.unnamed or outcome.lock_left)


def headline(results: Results) -> str:
    rows = [
        [CONTENDERS[name].label, f"{len(outcomes):,}"]
        + [share(outcomes, test) for test in HARMS.values()]
        for name, outcomes in results.items()
    ]
    return markdown(["", "kills", *HARMS], rows)


def totals(results: Results) -> str:
    header = ["", "kills", "broken states", "objects missing", "of them unnamed", "locks left"]
    header += ["foreign locks touched", "processes left"]
    rows = [
        [
            CONTENDERS[name].label,
            f"{len(outcomes):,}",
            f"{sum(outcome.broken_state for outcome in outcomes):,}",
            f"{sum(outcome.missing for outcome in outcomes):,}",
            f"{sum(outcome.unnamed for outcome in outcomes):,}",
            f"{sum(outcome.lock_left for outcome in outcomes):,}",
            f"{sum(outcome.foreign_lock_touched for outcome in outcomes)} of "
            f"{sum(outcome.foreign_lock for outcome in outcomes)}",
            f"{sum(outcome.processes_left for outcome in outcomes):,}",
        ]
        for name, outcomes in results.items()
    ]
    return markdown(header, rows)


def _harm_where(results: Results, columns: dict[str, Callable[[Scenario], bool]]) -> str:
    rows = []
    for name, outcomes in results.items():
        groups = [[o for o in outcomes if fits(from_seed(o.seed))] for fits in columns.values()]
        rows.append([CONTENDERS[name].label, *(f"{count(g, harmed)}/{len(g)}" for g in groups)])
    return markdown(["", *columns], rows)


def _has(**wanted: object) -> Callable[[Scenario], bool]:
    return lambda scenario: all(getattr(scenario, key) == value for key, value in wanted.items())


def by_stop(results: Results) -> str:
    return _harm_where(results, {stop.label: _has(stop=name) for name, stop in STOPS.items()})


def by_setup(results: Results) -> str:
    columns = {"Terraform": _has(engine="terraform"), "OpenTofu": _has(engine="tofu")}
    columns |= {label: _has(backend=name) for name, label in BACKENDS.items()}
    columns |= {"no stuck create": _has(stuck=False), "a stuck create": _has(stuck=True)}
    return _harm_where(results, columns)


def _ran_on(outcome: Outcome) -> bool:
    asked_early = from_seed(outcome.seed).after_objects < NEW_OBJECTS / 2
    return asked_early and outcome.on_disk == EXISTING + NEW_OBJECTS


def cancels(results: Results) -> str:
    """Concourse's and GitHub's stops alone: the two that ask first and kill later."""
    header = ["", "cancels", "finished objects missing", "harm, no stuck create"]
    header += ["harm, stuck create", "ran on to the end", "median to exit", "longest"]
    header += [f"any process alive at {WINDOW:.0f} s"]
    rows = []
    for name, outcomes in results.items():
        asked = [o for o in outcomes if from_seed(o.seed).stop in ("concourse", "github")]
        halves = [[o for o in asked if from_seed(o.seed).stuck == stuck] for stuck in (False, True)]
        seconds = [outcome.exit_seconds for outcome in asked]
        rows.append(
            [
                CONTENDERS[name].label,
                str(len(asked)),
                f"{sum(outcome.finished_missing for outcome in asked):,}",
                *(f"{count(half, harmed)}/{len(half)}" for half in halves),
                str(count(asked, _ran_on)),
                f"{statistics.median(seconds):.1f} s",
                f"{max(seconds):.1f} s",
                str(count(asked, lambda outcome: outcome.settle_seconds >= WINDOW)),
            ]
        )
    return markdown(header, rows)


def our_misses(results: Results) -> str:
    rows = [
        [CONTENDERS[name].label, str(from_seed(outcome.seed)), "; ".join(found)]
        for name, outcomes in results.items()
        for outcome in outcomes
        if CONTENDERS[name].ours and (found := misses(outcome))
    ]
    return markdown(["", "kill", "miss"], rows, 3) if rows else "tfbelay broke no promise."

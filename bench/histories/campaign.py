"""Many histories side by side. Each result is saved as it comes, so a campaign can be resumed."""

import dataclasses
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from bench import parallel
from bench.histories import trial
from bench.histories.generate import from_seed
from bench.histories.history import History
from bench.histories.record import Record
from bench.histories.trial import Trial
from bench.saved import Saved


@dataclass(frozen=True, order=True)
class Case:
    cloud: str
    mode: str
    seed: int
    contender: str = "tfbelay"

    @classmethod
    def parse(cls, text: str) -> "Case":
        cloud, mode, seed, contender = text.split()
        return cls(cloud, mode, int(seed), contender)

    def __str__(self) -> str:
        return f"{self.cloud} {self.mode} {self.seed} {self.contender}"

    def history(self) -> History:
        return from_seed(self.cloud, self.mode, self.seed)

    def replay_command(self) -> str:
        cloud = "" if self.cloud == "simulated" else f" --cloud {self.cloud}"
        return f"scripts/bench replay {self.seed} --mode {self.mode}{cloud}"


def run(cases: Iterable[Case], saved: Saved, limits: parallel.Limits) -> None:
    """A history that the bare engine has met already needs no new run of it as a control."""
    earlier = load(saved)
    trials: dict[str, Callable[[], object]] = {}
    for case in cases:
        bare = earlier.get(dataclasses.replace(case, contender="bare"))
        trials[str(case)] = partial(_try, case, bare.record if bare else None)
    parallel.run(trials, saved, limits)


def load(saved: Saved) -> dict[Case, Trial]:
    """Where the bare engine has met a seed as a contender, its record is also the control."""
    trials = {Case.parse(key): Trial.from_json(value) for key, value in saved.results.items()}
    for case, ours in trials.items():
        bare = trials.get(dataclasses.replace(case, contender="bare"))
        if case.contender == "tfbelay" and bare and not ours.control:
            trials[case] = dataclasses.replace(ours, control=bare.record)
    return dict(sorted(trials.items()))


def _try(case: Case, control: Record | None) -> object:
    result = trial.run(case.history(), case.contender, control=control)
    if result.directory:
        print(f"\n{case.replay_command()}: {trial.story(case.history(), result)}", file=sys.stderr)
    return result.to_json()

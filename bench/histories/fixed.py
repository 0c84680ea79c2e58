"""The histories that scripts/test runs. Their faults must be exactly the expected ones."""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench import parallel
from bench.histories import trial
from bench.histories.campaign import Case

EXPECTED_FAILURES = Path(__file__).with_name("expected-failures.txt")
AT_ONCE = 2 * parallel.CORES
SEEDS = {
    "no-option": {
        5: "local state, the engine killed, a `removed` block and a secret",
        19: "a cancel that taints an object",
        21: "a destroy killed as it writes, and TERM to every process",
    },
    "store": {
        2: "a saved plan in a script, cancelled while a protocol 6 provider ignores the stop",
        4: "every process killed after a dependency was reversed, and a repair on `plan`",
        7: "`state rm` after a kill",
        9: "an outage of the store during a healthy apply",
        14: "a vanished machine",
    },
}
"""Each seed, and what it is here for. A change to `generate` gives the seeds other histories."""
CASES = [Case("simulated", mode, seed) for mode, seeds in SEEDS.items() for seed in seeds]


def expected_failures() -> dict[Case, set[str]]:
    expected: dict[Case, set[str]] = {}
    for line in EXPECTED_FAILURES.read_text().splitlines():
        if words := line.partition("#")[0].split():
            mode, seed, *harms = words
            expected[Case("simulated", mode, int(seed))] = set(harms)
    return expected


def main() -> int:
    expected = expected_failures()
    cases = sorted({*CASES, *expected})
    histories = [case.history() for case in cases]
    with ProcessPoolExecutor(AT_ONCE) as pool:
        trials = list(pool.map(trial.run, histories, ["tfbelay"] * len(cases)))

    failures = 0
    for case, history, result in zip(cases, histories, trials, strict=True):
        wanted = expected.get(case, set())
        problems = [f"unexpected {harm}" for harm in result.harms() - wanted]
        problems += [
            f"{harm} is gone: take it out of {EXPECTED_FAILURES.name}"
            for harm in wanted - result.harms()
        ]
        if not result.record.stops and any(getattr(it, "stop", None) for it in history.events):
            problems.append("no job was stopped, so the history proves nothing")
        print(f"history {case.mode} {case.seed} ... {'; '.join(problems) or 'ok'}")
        if problems:
            failures += 1
            print(f"{case.replay_command()}: {trial.story(history, result)}")
    print(f"histories: {len(cases) - failures} passed; {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

"""The same real apply, killed bare and under tfbelay, and what each left."""

import dataclasses
import tempfile
from pathlib import Path

from bench.kills import trial
from bench.kills.scenario import NEW_OBJECTS, Scenario
from bench.workload import EXISTING

HALFWAY = Scenario(0, "kill-group", "terraform", "local", False, False, NEW_OBJECTS // 2, 0)
SCENES = {
    "The CI system SIGKILLs the step. The state is a local file.": HALFWAY,
    "The job is cancelled (TERM, then KILL at 10 s) while one create hangs. The state is remote.": (
        dataclasses.replace(HALFWAY, stop="concourse", backend="http", stuck=True)
    ),
    "Every process dies at once, tfbelay too, and `tfbelay recover` runs. The state is remote.": (
        dataclasses.replace(HALFWAY, stop="kill-all", backend="http")
    ),
}
COMMANDS = {"bare": "terraform apply", "tfbelay": "tfbelay -- terraform apply"}
EXCERPT = 8


def main() -> None:
    print(f"Terraform manages {EXISTING} files and is adding {NEW_OBJECTS}. It is stopped halfway.")
    for number, (title, scenario) in enumerate(SCENES.items(), 1):
        print(f"\n{number}. {title}\n", flush=True)
        for contender, command in COMMANDS.items():
            with tempfile.TemporaryDirectory(prefix="demo-") as directory:
                outcome = trial.run(contender, scenario, Path(directory))
                print(f"   {command:<28}{_describe(outcome, scenario)}", flush=True)
                _quote_tfbelay(max(Path(directory).glob("*/step.log")))


def _describe(outcome: trial.Outcome, scenario: Scenario) -> str:
    facts = [f"{outcome.on_disk} files on disk"]
    if outcome.broken_state:
        facts.append(f"STATE FILE BROKEN, and its backup lacks {outcome.missing} of them")
    elif outcome.unnamed:
        facts.append(f"{outcome.missing} NOT IN THE STATE, and nothing says so")
    elif outcome.missing:
        facts.append(f"{outcome.missing} not in the state, each named in the report")
    else:
        facts.append("all in the state")
    if scenario.backend != "local":
        facts.append("LOCK LEFT" if outcome.lock_left else "lock released")
    return "; ".join(facts)


def _quote_tfbelay(log: Path) -> None:
    said = [line for line in log.read_text().splitlines() if line.startswith("tfbelay:")]
    for line in said[:EXCERPT]:
        print(f"     | {line}")
    if len(said) > EXCERPT:
        print(f"     | ... and {len(said) - EXCERPT} more lines")


if __name__ == "__main__":
    main()

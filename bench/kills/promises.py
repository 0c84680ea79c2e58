"""The promises that tfbelay is held to after each kill."""

from bench.audit import Damage
from bench.kills.scenario import from_seed
from bench.kills.stops import WINDOW
from bench.kills.trial import Outcome


def broken_by(damage: Damage) -> list[str]:
    checks = {
        "broken state": damage.broken_state,
        "unnamed loss": damage.unnamed,
        "object wrongly called untracked": damage.falsely_untracked,
        "second interrupt": damage.second_interrupt,
        "foreign lock touched": damage.foreign_lock_touched,
        "lock left, with the command to free it": damage.lock_left and damage.lock_named,
        "lock left": damage.lock_left and not damage.lock_named,
    }
    return [name for name, failed in checks.items() if failed]


def misses(outcome: Outcome) -> list[str]:
    cancelled = from_seed(outcome.seed).stop in ("concourse", "github")
    checks = {
        "process left": outcome.processes_left,
        "finished object missing": cancelled and outcome.finished_missing,
        "step still running at the kill": cancelled and outcome.exit_seconds >= WINDOW,
    }
    return broken_by(outcome) + [name for name, failed in checks.items() if failed]

"""Outcomes on disk, one a line, so that an interrupted benchmark goes on where it stopped."""

import dataclasses
import json
from functools import cache
from pathlib import Path

from bench import tools
from bench.kills.contenders import CONTENDERS
from bench.kills.trial import Outcome


@cache
def _file(contender: str) -> Path:
    """A new build of tfbelay starts afresh. The peers are pinned, so their results keep."""
    suffix = f"-{tools.build_id()}" if CONTENDERS[contender].ours else ""
    return tools.RESULTS / "kills" / f"{contender}{suffix}.jsonl"


def load(contender: str) -> list[Outcome]:
    path = _file(contender)
    lines = path.read_text().splitlines() if path.exists() else []
    by_seed = {outcome.seed: outcome for outcome in (Outcome(**json.loads(x)) for x in lines)}
    return [by_seed[seed] for seed in sorted(by_seed)]


def add(outcome: Outcome) -> None:
    path = _file(outcome.contender)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(json.dumps(dataclasses.asdict(outcome)) + "\n")

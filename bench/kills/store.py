"""Outcomes on disk, one a line, so that an interrupted benchmark goes on where it stopped."""

import csv
import dataclasses
import json
import typing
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


def export(outcomes: list[Outcome], path: Path) -> None:
    """One row for each kill, with 0 and 1 for no and yes."""
    first = ["contender", "seed"]
    columns = first + [f.name for f in dataclasses.fields(Outcome) if f.name not in first]
    with path.open("w") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(columns)
        for outcome in outcomes:
            values = (getattr(outcome, column) for column in columns)
            table.writerow(int(value) if isinstance(value, bool) else value for value in values)


def exported(contender: str, path: Path) -> list[Outcome]:
    """Reads back what `export` wrote."""
    types = typing.get_type_hints(Outcome)

    def value(column: str, text: str) -> typing.Any:
        return text == "1" if types[column] is bool else types[column](text)

    with path.open() as file:
        rows = [row for row in csv.DictReader(file) if row["contender"] == contender]
    return [Outcome(**{column: value(column, row[column]) for column in row}) for row in rows]

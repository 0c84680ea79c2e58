"""The published form of the outcomes: docs/kills.csv."""

import csv
import dataclasses
import typing
from pathlib import Path

from bench.kills.trial import Outcome


def write(outcomes: list[Outcome], path: Path) -> None:
    """One row for each kill, with 0 and 1 for no and yes."""
    first = ["contender", "seed"]
    columns = first + [f.name for f in dataclasses.fields(Outcome) if f.name not in first]
    with path.open("w") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(columns)
        for outcome in outcomes:
            values = (getattr(outcome, column) for column in columns)
            table.writerow(int(value) if isinstance(value, bool) else value for value in values)


def read(contender: str, path: Path) -> list[Outcome]:
    types = typing.get_type_hints(Outcome)

    def value(column: str, text: str) -> typing.Any:
        return text == "1" if types[column] is bool else types[column](text)

    with path.open() as file:
        rows = [row for row in csv.DictReader(file) if row["contender"] == contender]
    return [Outcome(**{column: value(column, row[column]) for column in row}) for row in rows]

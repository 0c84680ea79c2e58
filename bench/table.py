"""Markdown tables that also line up in a terminal."""

from collections.abc import Sequence


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """Columns after the first `text_columns` hold numbers, and are set flush right."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = (
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        return f"| {' | '.join(padded)} |"

    rule = [
        "-" * (width - 1) + ("-" if index < text_columns else ":")
        for index, width in enumerate(widths)
    ]
    return "\n".join(map(line, [header, rule, *rows]))

"""The latest table of each benchmark for this build, kept until it is published."""

from pathlib import Path

from bench import tools


def _file(name: str) -> Path:
    return tools.RESULTS / "tables" / f"{name}-{tools.build_id()}.md"


def keep(name: str, table: str) -> None:
    _file(name).parent.mkdir(parents=True, exist_ok=True)
    _file(name).write_text(table)


def latest(name: str) -> str | None:
    return _file(name).read_text() if _file(name).exists() else None

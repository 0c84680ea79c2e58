"""What stands between the CI system and the engine."""

from pathlib import Path

from bench import tools

CONTENDERS = {"bare": "bare engine", "trap": "careful trap script", "tfbelay": "tfbelay"}


def prefix(contender: str, report: Path) -> list[str]:
    """The words that go before the engine's command, or before a script's."""
    return {
        "bare": [],
        "trap": ["bash", str(Path(__file__).with_name("trap.sh"))],
        "tfbelay": [str(tools.tfbelay()), "--report", str(report), "--"],
    }[contender]

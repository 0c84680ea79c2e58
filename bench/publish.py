"""Writes the stored figures between the markers in the docs and the README, and draws the chart."""

import re
from pathlib import Path

from bench import saved, tools
from bench.kills import chart, rows, store, tables
from bench.kills.contenders import CONTENDERS
from bench.kills.trial import Outcome

PAGE = tools.ROOT / "docs/benchmarks.md"
ROWS = PAGE.with_name("kills.csv")


def publish() -> None:
    results = {name: _kills_of(name) for name in CONTENDERS}
    if absent := [name for name, outcomes in results.items() if not outcomes]:
        raise SystemExit(f"no kills of {', '.join(absent)} are stored: run `scripts/bench full`")
    blocks = {
        "totals": tables.totals(results),
        "by-stop": tables.by_stop(results),
        "by-setup": tables.by_setup(results),
        "cancels": tables.cancels(results),
        "misses": tables.our_misses(results),
    }
    for name in ("overhead", "crashes", "disk"):
        if table := saved.latest(name):
            blocks[name] = table
        else:
            print(f"`scripts/bench {name}` has not run on this build: its table stays as it is")
    _fill(PAGE, blocks)
    rows.write([o for outcomes in results.values() for o in outcomes], ROWS)

    del results["tfbelay-script"]
    PAGE.with_name("kills.svg").write_text(chart.svg(results))
    _fill(tools.ROOT / "README.md", {"kills": tables.headline(results)})


def _kills_of(contender: str) -> list[Outcome]:
    """A peer is pinned, so its published kills stand until as many have been made again."""
    stored = store.load(contender)
    if CONTENDERS[contender].ours:
        return stored
    return max(stored, rows.read(contender, ROWS), key=len)


def _fill(page: Path, blocks: dict[str, str]) -> None:
    text = page.read_text()
    for name, block in blocks.items():
        found = re.search(f"<!-- {name}:start -->(.*)<!-- {name}:end -->", text, re.DOTALL)
        if not found:
            raise SystemExit(f"{page} has no markers for `{name}`")
        text = f"{text[: found.start(1)]}\n\n{block}\n\n{text[found.end(1) :]}"
    page.write_text(text)

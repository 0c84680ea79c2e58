"""The same real apply, stopped in a slow create with and without tfbelay, and what follows."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.histories.configuration import Edit, Kind, Resource
from bench.histories.history import Commit, History, Run, Stop
from bench.histories.play import play
from bench.histories.record import Record


def _add(key: str, kind: Kind = "minted", after: str | None = None) -> Edit:
    return Edit("add", key, Resource(key, kind, after))


EXISTING = (_add("network"),)
NEW = (
    _add("web"),
    _add("worker", after="web"),
    _add("deploy", "secret", after="worker"),
    _add("database", after="deploy"),
)
INTRODUCTION = """\
Terraform manages a network in a simulated cloud, with its state in S3. An apply adds two servers,
an access key whose secret is given out only once, and a database that is slow to create.
The apply is stopped while the database is being created, and the next job runs on a new machine."""


@dataclass(frozen=True)
class Scene:
    title: str
    stop: Stop
    store: bool

    def history(self) -> History:
        stopped = Run("apply", moment="change", slow=("database",), stop=self.stop)
        return History(
            cloud="simulated",
            store=self.store,
            engine="terraform",
            backend="s3",
            protocol=6,
            disposable=False,
            existing=EXISTING,
            events=(Commit(NEW), stopped),
        )

    def command(self, contender: str) -> str:
        ours = "tfbelay --store auto -- " if self.store else "tfbelay -- "
        return f"{ours if contender == 'tfbelay' else ''}terraform apply"


SCENES = [
    Scene(
        "The job is cancelled: TERM, then KILL at 10 s. The database needs 1.5 s more.",
        Stop("concourse", reaction="nothing", finishes_after=1.5),
        store=False,
    ),
    Scene("The machine vanishes, with every process and file on it.", Stop("vanish"), store=True),
]


def main() -> None:
    print(INTRODUCTION)
    for number, scene in enumerate(SCENES, 1):
        print(f"\n{number}. {scene.title}", flush=True)
        for contender in ("bare", "tfbelay"):
            print(f"\n   $ {scene.command(contender)}", flush=True)
            with tempfile.TemporaryDirectory(prefix="demo-") as directory:
                record = play(scene.history(), contender, Path(directory))
                _quote_tfbelay(Path(directory))
            for line in _describe(record):
                print(f"   {line}", flush=True)


def _describe(record: Record) -> list[str]:
    """Every verdict comes from the cloud's own objects, and none from what tfbelay says."""
    lines = []
    for address, exists in record.uncertain_creates.items():
        answer = "It did." if exists else "It did not."
        lines += [
            f"The create of {address} is uncertain: its answer is in no record, so only",
            f"a look at the cloud can tell whether it made an object. {answer}",
        ]
    lines += [f"A person had to {what}." for what in record.by_hand]
    harms = {
        "in no state": record.untracked,
        "made twice": record.duplicates,
        "secret lost": record.secrets_lost,
    }
    harm = ", ".join(f"{count} {name.upper()}" for name, count in harms.items() if count)
    if record.count("no-way-on"):
        harm = ", ".join(filter(None, [harm, "THE APPLY STILL FAILS"]))
    wanted = len(EXISTING) + len(NEW)
    verdict = harm or "nothing lost, and nothing made twice"
    lines.append(f"The cloud ends with {record.objects} objects, for {wanted} wanted: {verdict}.")
    return lines


def _quote_tfbelay(directory: Path) -> None:
    """Quotes the first job in which tfbelay has something to say."""
    for log in sorted(directory.glob("job*.log")):
        if said := re.findall("^tfbelay:.*", log.read_text(), re.MULTILINE):
            print(*(f"     | {line.rstrip()}" for line in said), sep="\n")
            return


if __name__ == "__main__":
    main()

"""The cost of the journal: with the largest provider, and with creates that take no time."""

import tempfile
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from bench import meters, tools
from bench.job import Job, engine_job
from bench.project import APPLY, Project
from bench.saved import Saved
from bench.servers import moto
from bench.table import markdown, verdict
from bench.workload import Workload

REGIONS = ["us-east-1", "eu-west-1", "us-west-2", "eu-north-1"]
OBJECTS_OF_EACH_TYPE = 4
AWS_TIME_GOAL = 0.85
AWS_MEMORY_GOAL = 1.05
DESTROY = ["destroy", *APPLY[1:]]

# For one provider configuration. `@` stands for its number.
AWS_PART = """
provider "aws" {
  alias  = "a@"
  region = "REGION"
}

resource "aws_iam_user" "user@" {
  provider = aws.a@
  count    = COUNT
  name     = "${var.name}-@-${count.index}"
}

resource "aws_iam_access_key" "key@" {
  provider = aws.a@
  count    = COUNT
  user     = aws_iam_user.user@[count.index].name
}

resource "aws_ssm_parameter" "secret@" {
  provider = aws.a@
  count    = COUNT
  name     = "${var.name}-@-${count.index}"
  type     = "SecureString"
  value    = aws_iam_access_key.key@[count.index].secret
}

resource "aws_sns_topic" "topic@" {
  provider = aws.a@
  count    = COUNT
  name     = "${var.name}-@-${count.index}"
}
"""


def run(saved: Saved, scratch: Path, rounds: int, objects: int) -> str:
    rows: list[list[str]] = []
    with moto.running(scratch) as cloud:
        for configurations in (1, len(REGIONS)):
            rows += _aws(saved, scratch, rounds, cloud, configurations)
    rows += [_instant(saved, scratch, rounds, objects, kind) for kind in ("local", "http")]
    table = markdown(["", "at most", "", "with a journal", "`--no-journal`", "bare"], rows, 3)
    return (
        f"{table}\n\nMedians of {rounds} rounds. Memory is measured in rounds of its own. "
        "Those leave the AWS provider's checksum known, so a machine's first apply is slower."
    )


def _aws_module(configurations: int) -> str:
    """The same 16 objects, spread over this many provider configurations."""
    count = str(OBJECTS_OF_EACH_TYPE // configurations)
    parts = [
        AWS_PART.replace("@", str(number)).replace("REGION", region).replace("COUNT", count)
        for number, region in enumerate(REGIONS[:configurations])
    ]
    return 'variable "name" { type = string }\n' + "".join(parts)


def _aws(
    saved: Saved, scratch: Path, rounds: int, cloud: moto.Moto, configurations: int
) -> list[list[str]]:
    with Project(scratch / f"aws-{configurations}", "terraform", "local") as project:
        project.env |= tools.aws_environment(cloud.url)
        project.initialise(_aws_module(configurations), f"-plugin-dir={tools.LARGE_PLUGINS}")
        setting = "one configuration" if configurations == 1 else f"{configurations} aliases"
        rows: list[list[str]] = []
        for command in (APPLY, DESTROY):
            label = f"AWS provider, {setting}, `{command[0]}`"
            rows += _aws_rows(saved, rounds, label, partial(_aws_job, project, command), cloud)
    return rows


def _aws_job(project: Project, command: list[str], way: str) -> Job:
    """An apply starts from no state, and a destroy from what the bare engine has just made."""
    name = f"-var=name=n{uuid.uuid4().hex}"
    project.write_state(b"")
    if command == DESTROY:
        project.run([project.engine, *APPLY, name])
    return engine_job(project, way, [*command, name])


def _aws_rows(
    saved: Saved, rounds: int, label: str, job: Callable[[str], Job], cloud: moto.Moto
) -> list[list[str]]:
    def peak(way: str) -> int:
        return meters.peak_bytes_of_all(job(way), servers=[cloud.pid])

    # These runs also warm moto up, which loads each service on its first call.
    ways = ["journal", "bare"]
    peaks = meters.alternate(saved, f"{label}: memory", ways, rounds, peak)
    seconds = meters.alternate(saved, label, ways, rounds, lambda way: job(way).seconds())

    ratio, memory = meters.ratio_to_bare(seconds, "journal"), meters.ratio_to_bare(peaks, "journal")
    return [
        [f"{label}: time", f"{AWS_TIME_GOAL}x", verdict(ratio.median <= AWS_TIME_GOAL)]
        + [str(ratio), "", f"{median(seconds['bare']):.2f} s"],
        ["the same: peak memory", f"{AWS_MEMORY_GOAL}x", verdict(memory.median <= AWS_MEMORY_GOAL)]
        + [str(memory), "", f"{median(peaks['bare']) / 1e6:.0f} MB"],
    ]


def _instant(saved: Saved, scratch: Path, rounds: int, objects: int, kind: str) -> list[str]:
    def measure(way: str) -> float:
        with Workload(Path(tempfile.mkdtemp(dir=scratch)), "terraform", kind, objects) as work:
            return engine_job(work, way, APPLY).seconds()

    label = f"{objects:,} instant creates, `{kind}` backend"
    seconds = meters.alternate(saved, label, ["journal", "no-journal", "bare"], rounds, measure)
    journal, without = (meters.ratio_to_bare(seconds, way) for way in ("journal", "no-journal"))
    figures = [str(journal), str(without), f"{median(seconds['bare']):.2f} s"]
    return [label, "1.10x", verdict(journal.median <= 1.10), *figures]

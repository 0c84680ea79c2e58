"""The cost of `--journal`: with the largest provider, and with creates that take no time."""

import tempfile
import uuid
from pathlib import Path
from statistics import median

from bench import meters, tools
from bench.job import Job, engine_job
from bench.project import APPLY, Project
from bench.saved import Saved
from bench.servers import moto
from bench.table import markdown, verdict
from bench.workload import Workload

AWS_MODULE = """
variable "name" { type = string }

provider "aws" { region = "us-east-1" }

provider "aws" {
  alias  = "second"
  region = "eu-west-1"
}

resource "aws_iam_user" "user" {
  count = 5
  name  = "${var.name}-${count.index}"
}

resource "aws_iam_access_key" "key" {
  count = 5
  user  = aws_iam_user.user[count.index].name
}

resource "aws_ssm_parameter" "secret" {
  count = 5
  name  = "${var.name}-${count.index}"
  type  = "SecureString"
  value = aws_iam_access_key.key[count.index].secret
}

resource "aws_sns_topic" "topic" {
  count    = 5
  provider = aws.second
  name     = "${var.name}-${count.index}"
}
"""


def run(saved: Saved, scratch: Path, rounds: int, objects: int) -> str:
    rows = _aws(saved, scratch, rounds)
    rows += [_instant(saved, scratch, rounds, objects, kind) for kind in ("local", "http")]
    table = markdown(["", "at most", "", "`--journal`", "without it", "bare"], rows, 3)
    return f"{table}\n\nMedians of {rounds} rounds. Memory is measured in rounds of its own."


def _aws(saved: Saved, scratch: Path, rounds: int) -> list[list[str]]:
    with moto.running(scratch) as cloud, Project(scratch / "aws", "terraform", "local") as project:
        project.env |= tools.aws_environment(cloud.url)
        project.initialise(AWS_MODULE, f"-plugin-dir={tools.LARGE_PLUGINS}")

        def job(way: str) -> Job:
            project.write_state(b"")
            return engine_job(project, way, [*APPLY, f"-var=name=n{uuid.uuid4().hex}"])

        def peak(way: str) -> int:
            return meters.peak_bytes_of_all(job(way), servers=[cloud.pid])

        # These runs also warm moto up, which loads each service on its first call.
        ways = ["journal", "bare"]
        peaks = meters.alternate(saved, "AWS memory", ways, rounds, peak)
        seconds = meters.alternate(saved, "AWS", ways, rounds, lambda way: job(way).seconds())

    ratio, memory = meters.ratio_to_bare(seconds, "journal"), meters.ratio_to_bare(peaks, "journal")
    return [
        ["AWS provider, 20 creates in two regions: time", "1.05x", verdict(ratio.median <= 1.05)]
        + [str(ratio), "", f"{median(seconds['bare']):.2f} s"],
        ["the same: peak memory of all processes", "1.10x", verdict(memory.median <= 1.1)]
        + [str(memory), "", f"{median(peaks['bare']) / 1e6:.0f} MB"],
    ]


def _instant(saved: Saved, scratch: Path, rounds: int, objects: int, kind: str) -> list[str]:
    def measure(way: str) -> float:
        with Workload(Path(tempfile.mkdtemp(dir=scratch)), "terraform", kind, objects) as work:
            return engine_job(work, way, APPLY).seconds()

    label = f"{objects:,} instant creates, `{kind}` backend"
    seconds = meters.alternate(saved, label, ["journal", "tfbelay", "bare"], rounds, measure)
    journal, without = (meters.ratio_to_bare(seconds, way) for way in ("journal", "tfbelay"))
    figures = [str(journal), str(without), f"{median(seconds['bare']):.2f} s"]
    return [label, "1.10x", verdict(journal.median <= 1.10), *figures]

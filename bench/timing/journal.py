"""The time and memory of an apply and a destroy with the largest provider, AWS."""

import tempfile
import uuid
from pathlib import Path
from statistics import median

from bench import meters, tools
from bench.job import engine_job
from bench.project import APPLY, Project
from bench.saved import Saved
from bench.servers import moto
from bench.table import counted, markdown, verdict

REGIONS = ["us-east-1", "eu-west-1", "us-west-2", "eu-north-1"]
OBJECTS_OF_EACH_TYPE = 4
TIME_GOAL = 0.85
MEMORY_GOAL = 1.05
COMMANDS = {"apply": APPLY, "destroy": ["destroy", *APPLY[1:]]}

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


def run(saved: Saved, scratch: Path, rounds: int) -> str:
    rows: list[list[str]] = []
    with moto.running(scratch) as cloud:
        for configurations in (1, len(REGIONS)):
            with Project(scratch / f"aws-{configurations}", "terraform", "local") as project:
                project.env |= tools.aws_environment(cloud.url)
                project.initialise(_module(configurations), f"-plugin-dir={tools.LARGE_PLUGINS}")
                if configurations == 1:
                    # moto loads each service on its first call, which no measured run may pay for.
                    project.run([project.engine, *APPLY, "-var=name=warm-up"])
                    project.write_state(b"")
                setting = counted(configurations, "configuration")
                rows += _rows(saved, project, cloud, setting, rounds)
    header = ["", "at most", "", "against bare", "tfbelay", "bare"]
    objects = OBJECTS_OF_EACH_TYPE * AWS_PART.count('resource "')
    return (
        f"{markdown(header, rows, 3)}\n\n"
        f"Medians of {counted(rounds, 'round')}, with {objects} resources."
    )


def _module(configurations: int) -> str:
    """The same objects, spread over this many provider configurations."""
    count = str(OBJECTS_OF_EACH_TYPE // configurations)
    parts = [
        AWS_PART.replace("@", str(number)).replace("REGION", region).replace("COUNT", count)
        for number, region in enumerate(REGIONS[:configurations])
    ]
    return 'variable "name" { type = string }\n' + "".join(parts)


def _rows(
    saved: Saved, project: Project, cloud: moto.Moto, setting: str, rounds: int
) -> list[list[str]]:
    def apply_and_destroy(way: str) -> dict[str, meters.Usage]:
        project.env["TF_VAR_name"] = f"n{uuid.uuid4().hex}"
        used = {}
        for name, arguments in COMMANDS.items():
            # As on a new CI machine, tfbelay has not seen the provider's checksum before.
            project.env["XDG_STATE_HOME"] = tempfile.mkdtemp(dir=project.root)
            used[name] = meters.usage(engine_job(project, way, arguments), servers=[cloud.pid])
        return used

    pairs = meters.alternate(saved, setting, ["tfbelay", "bare"], rounds, apply_and_destroy)
    rows = []
    for name in COMMANDS:
        runs = {way: [pair[name] for pair in pairs[way]] for way in pairs}
        seconds, peaks = meters.pick(runs, "seconds"), meters.pick(runs, "bytes")
        rows += [
            [f"`{name}`, {setting}: time", *_against_bare(seconds, TIME_GOAL)]
            + [f"{median(seconds[way]):.2f} s" for way in ("tfbelay", "bare")],
            ["the same: peak memory", *_against_bare(peaks, MEMORY_GOAL)]
            + [f"{median(peaks[way]) / 1e6:,.0f} MB" for way in ("tfbelay", "bare")],
        ]
    return rows


def _against_bare(samples: dict[str, list[float]], goal: float) -> list[str]:
    ratio = meters.ratio_to_bare(samples, "tfbelay")
    return [f"{goal}x", verdict(ratio.median <= goal), str(ratio)]

"""An `apply` to be measured, bare or behind a wrapper: of a real engine, or of a stand-in."""

import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench import tools
from bench.overhead.inputs import write_state
from bench.workload import APPLY, Workload

WRAPPERS = ("tfbelay", "bare", "tini", "terragrunt")

# A real engine cannot be made to do nothing, to stay silent or to print a gigabyte.
STAND_IN = """#!/bin/sh
case $1 in
  -version) echo "Terraform v1.15.5" ;;
  apply) eval "$STAND_IN_DOES" ;;
esac
"""


@dataclass(frozen=True)
class Job:
    command: list[str]
    cwd: Path
    env: dict[str, str]

    def start(self) -> "subprocess.Popen[bytes]":
        with (self.cwd.parent / "stderr").open("w") as stderr:
            return subprocess.Popen(
                self.command,
                cwd=self.cwd,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
            )

    def finish(self, process: "subprocess.Popen[bytes]", expected: int = 0) -> None:
        """A run that went wrong is not a measurement."""
        if process.wait() != expected:
            stderr = (self.cwd.parent / "stderr").read_text()[-2000:]
            raise RuntimeError(f"{self.command} exited {process.returncode}:\n{stderr}")

    def seconds(self, expected: int = 0) -> float:
        started = time.perf_counter()
        self.finish(self.start(), expected)
        return time.perf_counter() - started


def program(wrapper: str) -> Path:
    return {"tfbelay": tools.tfbelay(), "tini": tools.TINI, "terragrunt": tools.TERRAGRUNT}[wrapper]


def _command(wrapper: str, arguments: list[str]) -> list[str]:
    if wrapper == "bare":
        return ["terraform", *arguments]
    if wrapper == "terragrunt":
        return [str(program(wrapper)), "run", "--", *arguments]
    return [str(program(wrapper)), "--", "terraform", *arguments]


def real(scratch: Path, wrapper: str, objects: int) -> Job:
    work = Workload(Path(tempfile.mkdtemp(dir=scratch)), "terraform", objects)
    if wrapper == "terragrunt":
        work.init_terragrunt()
    return Job(_command(wrapper, APPLY), work.module, work.env)


def stand_in(
    scratch: Path, wrapper: str, does: str, state_size: int = 20_000, arguments: list[str] = APPLY
) -> Job:
    """The stand-in runs the shell text `does`, in a module with a valid local state."""
    root = Path(tempfile.mkdtemp(dir=scratch))
    engine, module = root / "bin/terraform", root / "module"
    engine.parent.mkdir()
    engine.write_text(STAND_IN)
    engine.chmod(0o755)
    (module / ".terraform").mkdir(parents=True)
    (module / "main.tf").touch()
    (module / "terragrunt.hcl").touch()
    write_state(module / "terraform.tfstate", state_size)
    env = tools.environment(root, "terraform") | {
        "PATH": f"{engine.parent}:/usr/bin:/bin",
        "TG_TF_PATH": str(engine),
        "TG_NO_AUTO_INIT": "true",
        "STAND_IN_DOES": does,
    }
    return Job(_command(wrapper, arguments), module, env)

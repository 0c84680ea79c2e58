"""A shell script in the engine's place: a real one cannot be made to stay silent, or to flood."""

import tempfile
from pathlib import Path

from bench import tools
from bench.job import Job
from bench.overhead.inputs import write_state
from bench.project import APPLY

WRAPPERS = ("tfbelay", "tini", "terragrunt")
SCRIPT = """#!/bin/sh
case $1 in
  version | -version) echo "Terraform v1.15.5" ;;
  apply) eval "$STAND_IN_DOES" ;;
esac
"""


def program(wrapper: str) -> Path:
    return {"tfbelay": tools.tfbelay(), "tini": tools.TINI, "terragrunt": tools.TERRAGRUNT}[wrapper]


def job(scratch: Path, wrapper: str, does: str, state_size: int = 20_000) -> Job:
    """An apply that runs the shell text `does`, in a module with a valid local state."""
    root = Path(tempfile.mkdtemp(dir=scratch))
    engine, module = root / "bin/terraform", root / "module"
    engine.parent.mkdir()
    engine.write_text(SCRIPT)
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
    arguments = ["run", "--"] if wrapper == "terragrunt" else ["--", "terraform"]
    return Job([str(program(wrapper)), *arguments, *APPLY], module, env)

"""The apply under test: a module that makes one file for each resource."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench import tools
from bench.backend import Backend

EXISTING = 20
APPLY = ["apply", "-auto-approve", "-input=false"]
INIT = ["init", "-input=false", f"-plugin-dir={tools.PLUGINS}"]

# Opening a FIFO that nobody reads blocks, and the provider does not give up when it is cancelled.
MODULE = """
variable "root" { type = string }
variable "objects" { type = number }
variable "stuck" { type = number }

resource "local_file" "object" {
  count    = var.objects
  filename = "${var.root}/objects/${count.index}"
  content  = "object ${count.index}"
}

resource "local_file" "stuck" {
  count    = var.stuck
  filename = "${var.root}/fifo"
  content  = "never read"
}
"""
HTTP_BACKEND = 'terraform {\n  backend "http" {}\n}\n'
TERRAGRUNT_LOCAL_STATE = """
remote_state {
  backend  = "local"
  generate = { path = "backend.tf", if_exists = "overwrite" }
  config   = { path = "${get_terragrunt_dir()}/terraform.tfstate" }
}
"""
ROOT_MARK = b"@ROOT@"


class Workload:
    """A module whose state already holds `EXISTING` objects, and whose apply adds `new` more.

    With `write_seconds` the state is on an `http` backend, else in the default local file.
    """

    def __init__(
        self,
        root: Path,
        engine: str,
        new: int,
        write_seconds: Callable[[], float] | None = None,
        stuck: bool = False,
    ) -> None:
        self.root = root
        self.engine = engine
        self.module = root / "module"
        self.state_file = self.module / "terraform.tfstate"
        self.objects = root / "objects"
        self.env = _environment(root, engine, EXISTING + new, stuck)

        template = _template(engine)
        initialised = template / ("http" if write_seconds else "local")
        shutil.copytree(initialised, self.module, symlinks=True, dirs_exist_ok=True)
        shutil.copytree(template / "objects", self.objects)
        os.mkfifo(root / "fifo")
        state = (template / "state").read_bytes().replace(ROOT_MARK, bytes(root))
        self.backend = Backend(state, write_seconds) if write_seconds else None
        if self.backend:
            self.env |= self.backend.environment()
        else:
            self.state_file.write_bytes(state)

    def close(self) -> None:
        if self.backend:
            self.backend.close()
            (self.root / "backend.log").write_text("\n".join(self.backend.journal) + "\n")
            (self.root / "backend.tfstate").write_bytes(self.backend.state)

    def init_terragrunt(self) -> None:
        (self.module / "terragrunt.hcl").write_text("" if self.backend else TERRAGRUNT_LOCAL_STATE)
        _run([str(tools.TERRAGRUNT), "run", "--", *INIT, "-reconfigure"], self.module, self.env)

    def created(self) -> int:
        return len(os.listdir(self.objects)) - EXISTING

    def addresses_on_disk(self) -> set[str]:
        return {f"local_file.object[{name}]" for name in os.listdir(self.objects)}


def _environment(root: Path, engine: str, objects: int, stuck: bool) -> dict[str, str]:
    return tools.environment(root, engine) | {
        "TF_VAR_root": str(root),
        "TF_VAR_objects": str(objects),
        "TF_VAR_stuck": str(int(stuck)),
    }


def _run(command: list[str], cwd: Path, env: dict[str, str]) -> None:
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")


def _template(engine: str) -> Path:
    """Both initialised modules, the existing objects and their state: made once, then copied."""
    template = tools.RESULTS / "templates" / tools.ENGINES[engine].parent.parent.name
    if template.exists():
        return template
    template.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=template.parent) as scratch:
        root = Path(scratch) / "template"
        env = _environment(root, engine, EXISTING, stuck=False)
        del env["TMPDIR"]  # Too long a path for the providers' sockets.
        for name in ("local", "http"):
            (root / name).mkdir(parents=True)
            (root / name / "main.tf").write_text(MODULE)
        (root / "http/backend.tf").write_text(HTTP_BACKEND)

        _run([engine, *INIT], root / "local", env)
        _run([engine, *APPLY], root / "local", env)
        state = (root / "local/terraform.tfstate").rename(root / "state")
        backend = Backend(state.read_bytes(), lambda: 0)
        _run([engine, *INIT], root / "http", env | backend.environment())
        backend.close()
        state.write_bytes(state.read_bytes().replace(bytes(root), ROOT_MARK))
        try:
            root.rename(template)
        except OSError:
            if not template.exists():  # Else another worker made it first.
                raise
    return template

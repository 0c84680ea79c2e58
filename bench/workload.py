"""The apply that is killed: a module that makes one file for each resource."""

import os
import shutil
import tempfile
from pathlib import Path

from bench import tools
from bench.project import APPLY, BACKEND_BLOCKS, INIT, Project

EXISTING = 4

# Like most cloud objects, each file gets a new name whenever it is made, so one that the state has
# lost is made twice. None can be imported. A secret exists only in its file and in the state.
# Opening a FIFO that nobody reads blocks, and the provider does not give up when it is cancelled.
MODULE = """
variable "root" { type = string }
variable "objects" { type = number }
variable "stuck" { type = number }

locals {
  secrets = floor(var.objects / 4)
}

resource "local_file" "object" {
  count    = var.objects - local.secrets
  filename = "${var.root}/objects/object-${count.index}-${uuid()}"
  content  = "object ${count.index}"
  lifecycle { ignore_changes = [filename] }
}

resource "local_sensitive_file" "secret" {
  count    = local.secrets
  filename = "${var.root}/objects/secret-${count.index}-${uuid()}"
  content  = uuid()
  lifecycle { ignore_changes = [filename, content] }
}

resource "local_file" "stuck" {
  count    = var.stuck
  filename = "${var.root}/fifo"
  content  = "never read"
}
"""
TYPES = {"object": "local_file", "secret": "local_sensitive_file"}
ROOT_MARK = b"@ROOT@"


def address_of(file: str) -> str:
    name, index, _ = file.split("-", 2)
    return f"{TYPES[name]}.{name}[{index}]"


class Workload(Project):
    """A module whose state already holds `EXISTING` objects, and whose apply adds `new` more."""

    def __init__(self, root: Path, engine: str, kind: str, new: int, stuck: bool = False) -> None:
        super().__init__(root, engine, kind)
        self.objects = root / "objects"
        self.report_file = root / "report.json"
        self.env |= _variables(root, EXISTING + new, stuck)

        self._template = template(engine)
        self._check_out()
        shutil.copytree(self._template / "objects", self.objects)
        os.mkfifo(root / "fifo")
        self.write_state((self._template / "state").read_bytes().replace(ROOT_MARK, bytes(root)))

    def move_to_new_machine(self) -> None:
        """The checkout, the run directory and the report go. The next job has other paths."""
        shutil.rmtree(self.module)
        shutil.rmtree(Path(self.env["HOME"]) / ".local", ignore_errors=True)
        self.report_file.unlink(missing_ok=True)
        home = tempfile.mkdtemp(prefix="", dir=self.root)
        self.env |= {"HOME": home, "TMPDIR": home}
        self.module = Path(home) / "module"
        self._check_out()

    def files(self) -> set[str]:
        return set(os.listdir(self.objects))

    def created(self) -> int:
        return len(self.files()) - EXISTING

    def _check_out(self) -> None:
        initialised = self._template / self.kind / "module"
        shutil.copytree(initialised, self.module, symlinks=True, dirs_exist_ok=True)


def _variables(root: Path, objects: int, stuck: bool) -> dict[str, str]:
    return {
        "TF_VAR_root": str(root),
        "TF_VAR_objects": str(objects),
        "TF_VAR_stuck": str(int(stuck)),
    }


def template(engine: str) -> Path:
    """The initialised modules, the existing objects and their state: made once, then copied."""

    def make(root: Path) -> None:
        for kind in BACKEND_BLOCKS:
            with Project(root / kind, engine, kind) as project:
                project.env |= _variables(root, EXISTING, stuck=False)
                del project.env["TMPDIR"]  # Too long a path for the providers' sockets.
                project.initialise(MODULE)
                if kind == "local":
                    project.run([engine, *APPLY])
                    state = project.read_state().replace(bytes(root), ROOT_MARK)
                    (root / "state").write_bytes(state)
                    project.write_state(b"")

    return tools.made_once(
        repr((MODULE, EXISTING, BACKEND_BLOCKS, INIT, tools.ENGINES[engine])), make
    )

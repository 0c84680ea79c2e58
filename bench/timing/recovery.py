"""The time that `recover` takes to rebuild a state from a large journal."""

import json
import os
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from bench import processes, tools
from bench.job import Job
from bench.project import APPLY, Project
from bench.saved import Saved
from bench.step import Step
from bench.table import counted, markdown, verdict

GOAL_OBJECTS, GOAL_SECONDS = 1000, 5
"""The most that `recover` may take for so many objects. More may take longer in proportion."""
LINEAR = 12
"""The most that ten times the objects may cost."""
NEEDS_PERSON = 123

# The last create blocks on a FIFO, so the apply is still running when all the others are done.
MODULE = """
variable "objects" { type = number }

resource "random_id" "object" {
  count       = var.objects
  byte_length = 16
}

resource "local_file" "stuck" {
  filename   = "fifo"
  content    = "never read"
  depends_on = [random_id.object]
}
"""


def run(saved: Saved, scratch: Path, rounds: int, objects: int) -> str:
    small, large = (
        median(saved.get(f"{size} objects, {rounds} times", partial(_times, scratch, size, rounds)))
        for size in (objects // 10, objects)
    )
    rows = []
    for size, seconds in ((objects // 10, small), (objects, large)):
        goal = GOAL_SECONDS * max(size / GOAL_OBJECTS, 1)
        rows.append(
            [f"{size:,} objects", f"{goal:.0f} s", verdict(seconds <= goal), f"{seconds:.2f} s"]
        )
    growth = large / small
    rows.append(
        ["from one to the other", f"{LINEAR}x", verdict(growth <= LINEAR), f"{growth:.1f}x"]
    )
    table = markdown(["`recover` of", "at most", "", "time"], rows, 3)
    return f"{table}\n\nMedians of {counted(rounds, 'round')}."


def _times(scratch: Path, objects: int, rounds: int) -> list[float]:
    """Kills one real apply, and recovers from copies of what it left."""
    print(f"recovery: an apply of {objects:,} objects", file=sys.stderr)
    with Project(Path(tempfile.mkdtemp(dir=scratch)), "tofu", "http") as project:
        backend, runs = project.backend, project.root / "runs"
        assert backend
        project.env |= {"XDG_STATE_HOME": str(runs), "TF_VAR_objects": str(objects)}
        project.initialise(MODULE)
        _kill_at_the_end(project)
        lock = backend.lock
        kept = shutil.copytree(runs, project.root / "kept", symlinks=True)

        times = []
        for _ in range(rounds):
            shutil.rmtree(runs)
            shutil.copytree(kept, runs, symlinks=True)
            backend.state, backend.lock = b"", lock
            # A copy of a run directory cannot show that its run is dead. The stuck create would
            # keep the lock in place, and the time is to include the unlock.
            command = [str(tools.tfbelay()), "recover", "--assume-dead", "--no-block-on-loss"]
            recover = Job(command, project.module, project.env)
            times.append(recover.seconds(expected=NEEDS_PERSON))  # For the stuck create.
            resources = json.loads(backend.state or "{}").get("resources", [])
            if sum(len(resource["instances"]) for resource in resources) != objects or backend.lock:
                raise RuntimeError(f"recover left work undone:\n{recover.errors.read_text()}")
        return times


def _kill_at_the_end(project: Project) -> None:
    os.mkfifo(project.module / "fifo")
    # The engine must save nothing on the way, so that every object has to come from the journal.
    environment = project.env | tools.THRIFT | {"TF_STATE_PERSIST_INTERVAL": "86400"}
    command = [str(tools.tfbelay()), "--journal", "--", project.engine, *APPLY, "-no-color"]
    step = Step(command, project.module, environment, terminal=False)
    while b"local_file.stuck: Creating..." not in step.log[-10_000:]:
        if step.wait(0.2):
            raise RuntimeError(
                f"the apply ended early:\n{step.log[-2000:].decode(errors='replace')}"
            )
    time.sleep(1)  # The engine prints that line just before it makes the call.
    processes.kill_descendants()
    step.wait()
    step.close_output()
    processes.clear()

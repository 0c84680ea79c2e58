"""A command whose time or memory is measured."""

import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from bench import tools
from bench.project import Project


@dataclass(frozen=True)
class Job:
    command: list[str]
    cwd: Path
    env: dict[str, str]

    @property
    def errors(self) -> Path:
        return self.cwd.parent / "stderr"

    def start(self) -> "subprocess.Popen[bytes]":
        with self.errors.open("w") as stderr:
            return subprocess.Popen(
                self.command,
                cwd=self.cwd,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
            )

    def finish(self, process: "subprocess.Popen[bytes]", expected: int = 0) -> None:
        """A run that went wrong is not a measurement.

        tfbelay is silent in a healthy run, so one in which it speaks has gone wrong too. It may
        have done without its journal or its store.
        """
        code = process.wait()
        stderr = self.errors.read_text()
        if code != expected or (code == 0 and "tfbelay:" in stderr):
            raise RuntimeError(f"{self.command} exited {code}:\n{stderr[-2000:]}")

    def seconds(self, expected: int = 0) -> float:
        started = time.perf_counter()
        self.finish(self.start(), expected)
        return time.perf_counter() - started


def engine_job(project: Project, way: str, arguments: list[str]) -> Job:
    """`way` is `bare`, `tfbelay` or `store`.

    `--journal` is the default. Giving it only makes tfbelay say so if the run gets no journal.
    """
    tfbelay = str(tools.tfbelay())
    wrapper = {
        "bare": [],
        "tfbelay": [tfbelay, "--journal", "--"],
        "store": [tfbelay, "--store", project.store_url, "--"],
    }[way]
    return Job([*wrapper, project.engine, *arguments], project.module, project.env)

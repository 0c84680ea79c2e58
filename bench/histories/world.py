"""The machines, the servers and the cloud of one history, as one contender meets them."""

import shutil
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from bench import processes, tools
from bench.histories import contenders, hcl
from bench.histories.clouds import CLOUDS
from bench.histories.configuration import Configuration
from bench.histories.history import History, Run
from bench.histories.job import Job, Machine
from bench.histories.servers import LEASE_SECONDS, Servers, Touch
from bench.histories.state import Entry, entries_in
from bench.project import BACKEND_BLOCKS, Project
from bench.servers import bucket
from bench.step import PATIENCE, Step, reap_orphans
from bench.stops import STOPS

TIMEOUT_GRACE_SECONDS = 4
"""After the engine alone is killed, a slow call would get two minutes by default."""


@dataclass(frozen=True)
class Access:
    """A write or an unlock, with what was true of its job and of the lock at that instant."""

    job: Job
    new_state: bytes | None
    is_push: bool
    """The write is a `state push`, and not an apply's own."""
    lock_holder: Job | None
    holder_was_at_work: bool
    objects_made: int
    """An object that is made later can have the id of one in this state."""


class World:
    def __init__(self, history: History, contender: str, root: Path) -> None:
        self.history = history
        self.contender = contender
        self.root = root
        self.backend = history.backend
        self.configuration = Configuration()
        self.handed_over: set[str] = set()
        """The names of the objects that a person has asked the engine to forget and keep."""
        self.jobs: dict[str, Job] = {}
        self.accesses: list[Access] = []
        self.cloud = CLOUDS[history.cloud](root, history.protocol)
        self.servers = Servers(self._note_touch)
        self._machines: dict[int, Machine] = {}
        self._machines_made = 0

    @property
    def is_ours(self) -> bool:
        return self.contender == "tfbelay"

    def close(self) -> None:
        for job in self.jobs.values():
            if not job.over:
                self.end(job)
        self.cloud.close()
        self.servers.close()

    def machine(self, number: int) -> Machine:
        """A new machine takes the place of one that is gone or frozen."""
        number = 0 if self.backend == "local" else number
        known = self._machines.get(number)
        frozen = any(job.frozen and job.machine is known for job in self.jobs.values())
        if not known or known.gone or frozen:
            self._machines[number] = self.new_machine()
        return self._machines[number]

    def new_machine(self) -> Machine:
        self._machines_made += 1
        machine = Machine(self.root / f"m{self._machines_made}")
        machine.checkout.mkdir(parents=True)
        return machine

    def discard(self, machine: Machine) -> None:
        machine.gone = True
        shutil.rmtree(machine.home, ignore_errors=True)

    @property
    def state_file(self) -> Path:
        return self.machine(0).checkout / "terraform.tfstate"

    def read_state(self) -> bytes:
        if self.backend != "local":
            return self.servers.backends[self.backend].state
        return self.state_file.read_bytes() if self.state_file.exists() else b""

    def write_state(self, state: bytes) -> None:
        if self.backend == "local":
            self.state_file.write_bytes(state)
        else:
            self.servers.backends[self.backend].state = state

    def entries(self) -> list[Entry]:
        return entries_in(self.read_state()) or []

    def lock_holder(self) -> Job | None:
        return self.jobs.get(self.servers.lock_holder(self.backend) or "")

    def force_unlock(self) -> None:
        if self.lock_holder():
            self.servers.backends[self.backend].lock = None

    def check_out(self, machine: Machine, backend: str, configuration: Configuration) -> None:
        """Brings the checkout up to date. `init`'s files are copied, which saves running it."""
        if machine.backend != self.backend:
            self._initialise(machine, self.backend)
        module = hcl.module(configuration, self.cloud) + BACKEND_BLOCKS[backend]
        (machine.checkout / "main.tf").write_text(module)

    def start(
        self,
        command: str,
        words: list[str],
        machine: Machine,
        contending: bool,
        run: Run | None = None,
    ) -> Job:
        """Starts `words` in the checkout. With a `run`, the contender's words go before them."""
        job_id = f"job{len(self.jobs):02}"
        report = self.root / f"{job_id}.json"
        environment = self.environment(job_id, machine)
        terminal = False
        if run:
            words = contenders.prefix(self.contender, report) + words
            if run.stop and (stop := STOPS.get(run.stop.how)):
                environment, terminal = environment | stop.env, stop.terminal
            if run.way == "wrapper":
                environment["PATH"] = f"{self._wrappers()}:{environment['PATH']}"
            if run.moment:
                self.cloud.hold(job_id, run)
                self.servers.hold(job_id, run.moment)
        else:
            environment["TFBELAY_REPORT"] = str(report)

        resources = self.configuration.resources.values()
        wanted = {it.name: hcl.address(it, self.cloud) for it in resources}
        step = Step(words, machine.checkout, environment, terminal)
        imports = set(self.configuration.imports.values())
        job = Job(job_id, command, machine, contending, step, report, wanted, imports, run)
        self.jobs[job_id] = job
        return job

    def environment(self, job_id: str, machine: Machine) -> dict[str, str]:
        environment = tools.environment(machine.home, self.history.engine) | {"GOGC": "400"}
        environment |= self.servers.environment(job_id)
        environment |= self.cloud.environment(job_id, self.configuration)
        if self.is_ours:
            environment["PATH"] = f"{self._link_to_tfbelay()}:{environment['PATH']}"
            environment["TFBELAY_TIMEOUT_GRACE"] = f"{TIMEOUT_GRACE_SECONDS}s"
            if self.history.store:
                url = "auto" if self.history.backend == "s3" else f"s3://{bucket.NAME}/runs"
                environment |= {"TFBELAY_STORE": url, "TFBELAY_LEASE": f"{LEASE_SECONDS}s"}
        return environment

    def finish(self, job: Job, deadline: float | None = None) -> Job:
        """Waits for the job's processes. At a CI system's deadline, any that are left die."""
        if deadline:
            if not job.step.wait(deadline - time.monotonic()):
                job.step.entry.kill()
            while self._is_at_work(job) and (
                time.monotonic() < deadline or self.servers.is_serving(job.id)
            ):
                time.sleep(0.2)
        else:
            deadline = time.monotonic() + PATIENCE
            while not job.step.wait(0.2) or self._is_at_work(job):
                reap_orphans()
                if time.monotonic() > deadline:
                    job.hung = True
                    break
                time.sleep(0.1 if job.step.exited_at else 0)
        self.end(job)
        return job

    def end(self, job: Job) -> None:
        """Kills what is left of the job. The cloud and the backend finish what it had begun."""
        job.step.kill_all()
        job.step.wait()
        job.step.close_output()
        self.cloud.release(job.id, cut_short="nothing")
        self.servers.release(job.id)
        while self.servers.is_serving(job.id):
            time.sleep(0.02)
        reap_orphans()
        job.over, job.frozen = True, False
        job.read_report()
        command = " ".join(map(str, job.step.command))
        text = f"$ {command}\n{job.log}[exited {job.exit_code} on {job.machine.home.name}]\n"
        (self.root / f"{job.id}.log").write_text(text)

    def plan_to_destroy(self, state: bytes) -> "subprocess.CompletedProcess[str]":
        """Has the bare engine plan a copy of the state, with no resource in the configuration."""
        machine = self.new_machine()
        self._initialise(machine, "local")
        (machine.checkout / "main.tf").write_text(hcl.module(Configuration(), self.cloud))
        (machine.checkout / "terraform.tfstate").write_bytes(state)
        return subprocess.run(
            [self.history.engine, "plan", "-refresh=false", "-input=false", "-no-color"],
            cwd=machine.checkout,
            env=self.environment("judge", machine),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def freeze(self, job: Job) -> None:
        job.frozen = job.was_frozen = True
        for _ in range(2):  # The second round catches a process that was just being started.
            processes.send(job.step.processes(), signal.SIGSTOP)
        self.cloud.release(job.id)
        self.servers.release(job.id)

    def thaw(self, job: Job) -> None:
        job.frozen = False
        processes.send(job.step.processes(), signal.SIGCONT)
        self.finish(job)

    def _is_at_work(self, job: Job) -> bool:
        """A provider that has lost its engine stays for ever, so providers do not count."""
        reap_orphans()
        return any(roles != {"providers"} for roles in job.processes_by_role().values())

    def _note_touch(self, touch: Touch) -> None:
        job, holder = self.jobs[touch.job], self.jobs.get(touch.lock_holder or "")
        is_push = touch.new_state is not None and job.runs_engine_with("push")
        at_work = False
        if holder and holder is not job and not holder.frozen:
            at_work = any("engine" in roles for roles in holder.processes_by_role().values())
        made = len(self.cloud.objects)
        self.accesses.append(Access(job, touch.new_state, is_push, holder, at_work, made))

    def _initialise(self, machine: Machine, backend: str) -> None:
        shutil.rmtree(machine.checkout / ".terraform", ignore_errors=True)
        source = template(self.history.cloud, self.history.engine, backend)
        shutil.copytree(source, machine.checkout, symlinks=True, dirs_exist_ok=True)
        machine.backend = backend

    def _link_to_tfbelay(self) -> Path:
        directory = self.root / "bin"
        if not directory.exists():
            directory.mkdir()
            (directory / "tfbelay").symlink_to(tools.tfbelay())
        return directory

    def _wrappers(self) -> Path:
        """A directory with a script of the engine's name, which runs the engine as its child."""
        wrapper = self.root / "wrappers" / self.history.engine
        if not wrapper.exists():
            wrapper.parent.mkdir()
            wrapper.write_text(f'#!/bin/sh\n{tools.ENGINES[self.history.engine]} "$@"\nexit $?\n')
            wrapper.chmod(0o755)
        return wrapper.parent


def template(cloud: str, engine: str, backend: str) -> Path:
    """A checkout in which `init` has run: made once, then copied."""
    module, plugins = hcl.required_providers(CLOUDS[cloud]), CLOUDS[cloud].plugins()

    def initialise(directory: Path) -> None:
        with Project(directory, engine, backend) as project:
            project.initialise(module, f"-plugin-dir={plugins}")

    inputs = repr((module, BACKEND_BLOCKS[backend], plugins, tools.ENGINES[engine]))
    return tools.made_once(inputs, initialise) / "module"

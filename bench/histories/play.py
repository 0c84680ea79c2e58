"""Carries a history out, event by event, under one contender."""

import shlex
import time
from pathlib import Path

from bench import processes
from bench.histories import hcl, stopping
from bench.histories.configuration import Edit, Resource
from bench.histories.history import ByHand, Commit, Event, History, Run
from bench.histories.job import Job, Machine
from bench.histories.judge import Judge
from bench.histories.person import Person
from bench.histories.record import Record
from bench.histories.servers import OUTAGE_SECONDS
from bench.histories.world import World
from bench.project import APPLY
from bench.step import PATIENCE

PLAN = ["plan", "-input=false"]
ARGUMENTS = {
    "plan": PLAN,
    "apply": APPLY,
    "destroy": ["destroy", "-auto-approve", "-input=false"],
    "migrate": ["init", "-migrate-state", "-force-copy", "-input=false"],
}
QUEUE_SECONDS = 15
MOST_TRIES = 4
"""Of the apply that ends a history."""


def play(history: History, contender: str, directory: Path) -> Record:
    """Leaves each job's log and report in the directory. Run one history at a time in a process."""
    processes.adopt_orphans()
    world = World(history, contender, directory)
    try:
        return _Player(world).play()
    finally:
        world.close()
        processes.clear()


class _Player:
    def __init__(self, world: World) -> None:
        self.world = world
        self.engine = world.history.engine
        self.judge = Judge(world)
        self.person = Person(world, self.judge)
        self.state_to_roll_back_to = b""

    def play(self) -> Record:
        history = self.world.history
        if history.existing:
            self.commit(history.existing)
            first = self.bare_engine(APPLY, self.world.machine(0))
            if first.exit_code:
                raise RuntimeError(f"the first apply failed:\n{first.log}")
        for event in history.events:
            self.judge.event += 1
            self.carry_out(event)
        self.judge.event += 1
        self.end()
        return self.judge.record

    def carry_out(self, event: Event) -> None:
        if isinstance(event, Commit):
            self.commit(event.edits)
            return
        frozen = [job for job in self.world.jobs.values() if job.frozen]
        machine = self.world.machine(event.machine)
        if isinstance(event, ByHand):
            self.by_hand(event, machine)
        else:
            self.run(event, machine)
            if self.world.history.disposable and not any(it.frozen for it in self.on(machine)):
                self.world.discard(machine)
        self.thaw(frozen)

    def on(self, machine: Machine) -> list[Job]:
        return [job for job in self.world.jobs.values() if job.machine is machine]

    def thaw(self, jobs: list[Job]) -> None:
        for job in jobs:
            self.world.thaw(job)
            self.judge.after(job)

    def end(self) -> None:
        """On a new machine, the person applies and follows the advice until the apply succeeds."""
        world, record = self.world, self.judge.record
        frozen = [job for job in world.jobs.values() if job.frozen]
        machine = world.machine(0) if world.backend == "local" else world.new_machine()
        if self.person.has_advice():
            self.person.get_it_going(machine)
        for tries in range(1, MOST_TRIES + 1):
            world.check_out(machine, world.backend, world.configuration)
            job = self.run_engine("apply", APPLY, Run("apply"), machine)
            self.thaw(frozen)
            frozen = []
            if not job.exit_code or tries == MOST_TRIES:
                break
            record.by_hand.append("look into a failed apply")
            self.person.get_it_going(machine)

        plan_is_empty = not job.exit_code
        if plan_is_empty and world.cloud.changes_by(job.id):
            plan = [*PLAN, "-lock=false", "-detailed-exitcode"]
            job = self.bare_engine(plan, machine)
            plan_is_empty = not job.exit_code
        if self.judge.missing():
            record.by_hand.append("find the objects that are in no state")
        self.judge.at_the_end(job, plan_is_empty)

    # People.

    def commit(self, edits: tuple[Edit, ...]) -> None:
        world = self.world
        for edit in edits:
            old = world.configuration.resources.get(edit.key)
            if edit.name == "forget" and old:
                world.handed_over.add(old.name)
            world.configuration.edit(edit)
            if edit.name == "import" and edit.new:
                world.configuration.imports[edit.key] = world.cloud.create_by_hand(edit.new).id

    def tidy_configuration(self, job: Job) -> None:
        """Once `import` and `removed` blocks have been applied, someone deletes them."""
        configuration = self.world.configuration
        tracked = {entry.id for entry in self.world.entries()}
        for key, object_id in list(configuration.imports.items()):
            target = self.world.cloud.find(object_id)
            if object_id in tracked or not (target and target.alive):
                del configuration.imports[key]
        if job.command == "apply" and not job.exit_code and not job.stopped_at:
            configuration.forgotten.clear()

    def by_hand(self, event: ByHand, machine: Machine) -> None:
        world = self.world
        match event.action:
            case "follow the advice":
                self.person.get_it_going(machine)
            case "force-unlock":
                world.force_unlock()
            case "apply":
                self.tidy_configuration(self.bare_engine(APPLY, machine))
            case "roll back" if self.state_to_roll_back_to:
                world.write_state(self.state_to_roll_back_to)
                self.judge.saw_a_person_write()
            case "state rm" if resource := world.configuration.resources.get(event.key):
                address = hcl.block_address(resource, world.cloud)
                if not self.bare_engine(["state", "rm", address], machine).exit_code:
                    world.configuration.drop(event.key)
                    world.handed_over.add(resource.name)

    def bare_engine(self, arguments: list[str], machine: Machine) -> Job:
        world = self.world
        world.check_out(machine, world.backend, world.configuration)
        job = world.finish(world.start("by hand", [self.engine, *arguments], machine, False))
        self.judge.after(job)
        return job

    # The pipeline.

    def run(self, run: Run, machine: Machine) -> Job | None:
        """None if this contender has no such job."""
        world = self.world
        if run.command == "migrate":
            return self.migrate(run, machine)
        world.check_out(machine, world.backend, world.configuration)
        if run.command == "recover":
            if not world.is_ours:
                return None
            job = world.finish(world.start("recover", ["tfbelay", "recover"], machine, True))
            self.judge.after(job)
            return job
        if run.command != "saved plan":
            return self.run_engine(run.command, ARGUMENTS[run.command], run, machine)
        planning = Run("plan", run.machine, run.way)
        plan = self.run_engine("plan", [*PLAN, "-out=saved"], planning, machine)
        if plan.exit_code:
            return plan
        return self.run_engine("apply", ["apply", "-input=false", "saved"], run, machine)

    def migrate(self, run: Run, machine: Machine) -> Job | None:
        world = self.world
        if world.backend == "s3":
            return None
        new_backend = "http" if world.backend == "local" else "s3"
        world.check_out(machine, new_backend, world.configuration)
        plugins = f"-plugin-dir={world.cloud.plugins()}"
        job = world.finish(self.start("migrate", [*ARGUMENTS["migrate"], plugins], run, machine))
        if job.exit_code:
            machine.backend = None
        else:
            world.backend = machine.backend = new_backend
            self.state_to_roll_back_to = b""
        self.judge.after(job)
        return job

    def start(self, command: str, arguments: list[str], run: Run, machine: Machine) -> Job:
        words = [self.engine, *arguments]
        if run.way == "script":
            script = machine.home / "step.sh"
            script.write_text(f"{shlex.join(words)}\necho the script has ended\n")
            words = ["bash", "-e", str(script)]
        calm = self.judge.is_calm()
        job = self.world.start(command, words, machine, contending=True, run=run)
        job.calm = calm
        return job

    def run_engine(self, command: str, arguments: list[str], run: Run, machine: Machine) -> Job:
        world = self.world
        state_before = b"" if self.judge.state_is_broken() else world.read_state()
        job = self.start(command, arguments, run, machine)
        rival = None
        if run.moment and stopping.reach_moment(world, job):
            rival = self.start_rival(run)
            self.disturb(job, run)
        else:
            world.finish(job)
        if job.stopped_at:
            self.state_to_roll_back_to = state_before
        if rival:
            world.finish(rival)
        if ended := [it for it in (job, rival) if it and it.over]:
            self.judge.after(*ended)
        if job.over:
            self.tidy_configuration(job)
        return job

    def disturb(self, job: Job, run: Run) -> None:
        world = self.world
        if run.rival == "lockless":
            job.calm = False
        if run.trouble:
            job.troubled = True
            world.servers.start_trouble(job.id, run.trouble)
            fails = run.trouble.kind in ("failing", "losing a reply")
            job.calm &= not (fails and run.trouble.server == "backend")
        if run.stop:
            stopping.stop(world, job, run.stop)
            return
        # The slow create outlasts the store's outage, which only tfbelay can notice.
        if run.trouble and run.trouble.server == "store" and world.is_ours:
            job.step.wait(OUTAGE_SECONDS + 1)
        world.cloud.release(job.id)
        world.servers.release(job.id)
        world.finish(job)

    def start_rival(self, run: Run) -> Job | None:
        """Returns a rival that is queueing for the lock. One that takes no lock runs to its end."""
        world = self.world
        if not run.rival or world.backend == "local":
            return None
        machine = world.new_machine()
        if run.rival == "lockless":
            new = Resource(f"rival{self.judge.event}")
            self.commit((Edit("add", new.key, new),))
            target = f"-target={hcl.block_address(new, world.cloud)}"
            self.bare_engine([*APPLY, "-lock=false", target], machine)
            return None
        world.check_out(machine, world.backend, world.configuration)
        rival = self.start(
            "apply", [*APPLY, f"-lock-timeout={QUEUE_SECONDS}s"], Run("apply"), machine
        )
        deadline = time.monotonic() + PATIENCE / 3
        while not world.servers.is_queueing(rival.id) and time.monotonic() < deadline:
            if rival.step.wait(0.05):
                break
        return rival

"""The person who gets the pipeline going again, by what tfbelay prints and what errors force."""

import shlex

from bench.histories.clouds.base import CloudObject
from bench.histories.job import Job, Machine, Report, reports_in
from bench.histories.judge import Judge
from bench.histories.world import World

MOST_REPORTS = 4
"""Each piece of advice can lead to a new report, with new advice."""


class Person:
    def __init__(self, world: World, judge: Judge) -> None:
        self._world = world
        self._judge = judge
        self._read: set[Job] = set()

    def has_advice(self) -> bool:
        return self._unread_report() is not None

    def get_it_going(self, machine: Machine) -> None:
        """Deals with whatever stands in the way of the next apply."""
        world = self._world
        if world.is_ours:
            self._follow_tfbelay(machine)
        else:
            self._push_rescued_states()
        holder = world.lock_holder()
        if holder and (holder.over or holder.frozen):
            self._judge.saw_advice_leave_a_lock(holder)
            self._did("run force-unlock")
            world.force_unlock()
        if self._judge.state_is_broken():
            self._did("restore the state's backup")
            backup = world.state_file.with_suffix(".tfstate.backup")
            world.write_state(backup.read_bytes() if backup.exists() else b"")
            self._judge.saw_a_person_write()
        self._delete([it for it in self._judge.untracked() if it in world.cloud.obstacles])

    def _did(self, what: str) -> None:
        self._judge.record.by_hand.append(what)
        self._judge.record.diary.append(f"{self._judge.event}: by hand: {what}")

    def _delete(self, targets: list[CloudObject]) -> None:
        for target in targets:
            self._did(f"delete {target} in the cloud")
            self._world.cloud.delete_by_hand(target)

    def _push_rescued_states(self) -> None:
        for job in list(self._world.jobs.values()):
            if job.over and job.left_a_rescued_state():
                self._did("push errored.tfstate")
                self._world.force_unlock()
                push = f"{self._world.history.engine} state push errored.tfstate"
                self._run("by hand", f"{push}; rm errored.tfstate", job.machine, contending=False)

    def _unread_report(self) -> Job | None:
        jobs = [job for job in self._world.jobs.values() if job.over and job not in self._read]
        asking = [job for job in jobs if any(r.get("needs_person") for r in reports_in(job.report))]
        # A later job on that machine, or with the store, has the last word on an earlier one's run.
        for job in reversed(asking):
            later = jobs[jobs.index(job) + 1 :]
            knowing = [it for it in later if self._world.history.store or it.machine is job.machine]
            if not any(it.command in ("apply", "recover") and not it.exit_code for it in knowing):
                return job
        return None

    def _follow_tfbelay(self, machine: Machine) -> None:
        world = self._world
        author = self._unread_report()
        # With no store, a run's record is only on its own machine, so the person goes there.
        dead = world.lock_holder() or author
        if dead and not world.history.store and not dead.machine.gone and not dead.frozen:
            machine = dead.machine
            author = author if author and author.machine is machine else None
        if not author:
            author = self._run("recover", "tfbelay recover", machine)
        for _ in range(MOST_REPORTS):
            if not any(report.get("needs_person") for report in reports_in(author.report)):
                break
            has_the_record = world.history.store or author.machine is machine
            self._take_steps(author.report, machine, has_the_record)
            author = self._run("recover", "tfbelay recover", machine)
        self._read |= {job for job in world.jobs.values() if job.over}

    def _take_steps(self, report: Report, machine: Machine, has_the_record: bool) -> None:
        self._did("read the report")
        steps = report.get("steps", [])
        if not has_the_record:
            self._delete_what_was_named()
            steps = [task.get("without_the_machine", task) for task in report.get("todo", [])]
        commands = [step["command"] for step in steps if step.get("command")]
        for command in commands:
            if "--dismiss" in command:
                self._delete_what_was_named()
            if filled := self._fill_in_ids(command):
                self._did(f"run `{filled}`")
                self._run("by hand", f"echo yes | {{ {filled}; }}", machine)
        # After a repair, the next report says what to do about the objects.
        if not any(step.get("code") == "repair" for step in steps):
            self._delete_what_was_named()

    def _delete_what_was_named(self) -> None:
        self._delete([it for it in self._judge.missing() if it in self._judge.named])

    def _fill_in_ids(self, command: str) -> str | None:
        """Looks in the cloud for each `ADDRESS=ID`. None if there is nothing left to import."""
        words = shlex.split(command)
        if not any(word.endswith("=ID") for word in words):
            return command
        jobs = self._world.jobs
        ids = {jobs[it.creator or ""].wanted[it.name]: it.id for it in self._judge.missing()}
        addresses = [word.removesuffix("=ID") for word in words if word.endswith("=ID")]
        pairs = [f"{address}={ids[address]}" for address in addresses if address in ids]
        found = [word for pair in pairs for word in ("--import", pair)]
        others = [word for word in words if word != "--import" and not word.endswith("=ID")]
        return shlex.join(others + found) if found else None

    def _run(self, name: str, command: str, machine: Machine, contending: bool = True) -> Job:
        world = self._world
        world.check_out(machine, world.backend, world.configuration)
        own_shell = ["env", "-u", "CI", "bash", "-c", command]
        job = world.finish(world.start(name, own_shell, machine, contending))
        self._judge.after(job)
        return job

"""Judges each event by the cloud, the state and the report's fields, and never by any wording."""

import re

from bench.histories.clouds.base import SECRET_PREFIX, CloudObject
from bench.histories.job import Job, Report, reports_in
from bench.histories.record import Finding, Record, Standing
from bench.histories.state import Entry, entries_in
from bench.histories.world import Access, World

COMPARED: Standing = "fault unless bare does it too"
LISTS_OF_OBJECTS = ("untracked", "uncertain", "not_imported", "tainted")


class Judge:
    def __init__(self, world: World) -> None:
        self.record = Record()
        self.event = 0
        self.named: set[CloudObject] = set()
        self._world = world
        self._in_state: dict[CloudObject, Entry] = {}
        self._ever_tracked: set[CloudObject] = set()
        self._ever_tainted: set[CloudObject] = set()
        self._taken_out: dict[CloudObject, str] = {}
        """Objects that have left the state, and the harm that bringing each back would be."""
        self._judged: set[tuple[str, object]] = set()
        self._accesses_read = 0
        self._last_state = b""
        self._others_wrote_after: set[Job] = set()
        self._stop_is_open = False
        """A job was stopped, and no apply has succeeded since."""

    def missing(self) -> list[CloudObject]:
        """The contender's objects that exist, and that no state has ever had."""
        return [it for it in self._never_tracked() if it.alive]

    def untracked(self) -> list[CloudObject]:
        """With `missing`, those that a person or a rival took out of the state and still wants."""
        wanted = {it.name for it in self._world.configuration.resources.values()}
        imports = self._world.configuration.imports.values()
        taken_out = [it for it in self._taken_out if it.alive and it.name in wanted]
        return self.missing() + [it for it in taken_out if it.id not in imports]

    def is_calm(self) -> bool:
        world = self._world
        at_work = any(not job.over for job in world.jobs.values())
        return not (at_work or self.untracked() or world.lock_holder() or self.state_is_broken())

    def state_is_broken(self) -> bool:
        state = self._world.read_state()
        return entries_in(state) is None or (not state and bool(self._in_state))

    def saw_a_person_write(self) -> None:
        self._others_wrote_after |= set(self._world.jobs.values())
        self._observe(self._world.read_state(), writer=None, is_repair=False)

    def after(self, *jobs: Job) -> None:
        """Judges jobs that have ended. Those that ran at the same time come together."""
        world = self._world
        for access in world.accesses[self._accesses_read :]:
            self._accesses_read += 1
            self._judge_access(access)
        if world.backend == "local" and not self.state_is_broken():
            self._judge_local_state(jobs[0])
        for job in jobs:
            self._note_names(job)
        for job in jobs:
            self._write_diary(job)
            if job.contending:
                self._judge_job(job)

    def saw_advice_leave_a_lock(self, holder: Job) -> None:
        has_the_record = self._world.history.store or not (holder.machine.gone or holder.frozen)
        if self._world.is_ours and has_the_record:
            self._find("no-way-on", holder, f"the advice did not free {holder.id}'s lock")

    def at_the_end(self, job: Job, plan_is_empty: bool) -> None:
        if not plan_is_empty:
            self._find("no-way-on", None, f"{job.id} exited {job.exit_code}", COMPARED)
        for lost in self._never_tracked():
            if lost not in self.named and not self._was_deleted_by_a_job(lost):
                self._find("unnamed-object", lost, f"nothing ever named {lost}", "excused")
        alive, record = self._world.cloud.alive(), self.record
        record.objects = len(alive)
        record.untracked = len(self.missing())
        record.duplicates = len(alive) - len({it.name for it in alive})
        held = {entry.secret for entry in self._in_state.values()}
        record.secrets_lost = sum(bool(it.secret) and it.secret not in held for it in alive)

    def _find(self, harm: str, subject: object, detail: str, standing: Standing = "fault") -> None:
        if (harm, subject) not in self._judged:
            self._judged.add((harm, subject))
            self.record.findings.append(Finding(harm, self.event, detail, standing))

    def _write_diary(self, job: Job) -> None:
        self.record.diary.append(f"{self.event}: {job.id}, {job.command}, exited {job.exit_code}")
        if job.exit_code and job.contending:
            self.record.failed_events.append(self.event)

    # Writes and locks.

    def _judge_access(self, access: Access) -> None:
        job, holder = access.job, access.lock_holder
        is_repair = access.is_push and job.contending and self._world.is_ours
        is_unlock = access.new_state is None
        if holder and holder is not job and job.contending and (is_unlock or is_repair):
            # An engine that wakes up releases whatever lock there is, with or without tfbelay.
            standing: Standing = COMPARED if job.was_frozen else "fault"
            if access.holder_was_at_work or not holder.contending:
                self._find("lock-touched", holder, f"{job.id} took {holder.id}'s lock", standing)
        if access.new_state is not None:
            if not is_repair:
                self._others_wrote_after |= set(self._world.jobs.values()) - {job}
            is_late = is_repair or job.was_frozen
            self._observe(access.new_state, job, is_late, objects_made=access.objects_made)
            if is_repair:
                self._have_the_engine_plan(access.new_state, job)

    def _judge_local_state(self, job: Job) -> None:
        """Nobody sees who writes a file. But an engine only adds what it has made or imported."""
        state = self._world.read_state()
        if state == self._last_state:
            return
        self._others_wrote_after |= set(self._world.jobs.values()) - {job}
        by_tfbelay = job.contending and self._world.is_ours
        self._observe(state, job, is_repair=False, may_bring_back=not by_tfbelay)
        if job.contending and (job.exit_code or job.command in ("plan", "recover")):
            self._have_the_engine_plan(state, job)

    def _observe(
        self,
        state: bytes,
        writer: Job | None,
        is_repair: bool,
        may_bring_back: bool | None = None,
        objects_made: int | None = None,
    ) -> None:
        self._last_state = state
        cloud = self._world.cloud
        found = ((cloud.find(entry.id, objects_made), entry) for entry in entries_in(state) or [])
        now = {target: entry for target, entry in found if target}
        standing: Standing = COMPARED if writer and writer.was_frozen else "fault"

        for gone in self._in_state.keys() - now.keys():
            by_person = not writer or not writer.contending
            self._taken_out[gone] = "write-undone" if by_person else "repaired-twice"
            if writer and is_repair and gone.alive and gone.name not in self._world.handed_over:
                self._find("write-undone", gone, f"{writer.id} dropped {gone}", standing)
        if may_bring_back is None:
            may_bring_back = not is_repair
        for back in now.keys() & self._taken_out.keys():
            if not writer or may_bring_back or _asked_for(writer, back):
                del self._taken_out[back]
                self._world.handed_over.discard(back.name)
            else:
                self._find(self._taken_out[back], back, f"{writer.id} put {back} back", standing)

        self._in_state = now
        self._ever_tracked |= now.keys()
        self._ever_tainted |= {target for target, entry in now.items() if entry.tainted}

    def _have_the_engine_plan(self, state: bytes, writer: Job) -> None:
        """With no resource in the configuration, a plan prints each object, and orders them all."""
        world = self._world
        if not entries_in(state) or world.history.cloud != "simulated":
            return
        plan = world.plan_to_destroy(state)
        standing: Standing = COMPARED if world.backend == "local" else "fault"
        if plan.returncode:
            error = re.search("Error: .*", plan.stdout)
            self._find("broken-state", None, f"after {writer.id}: {error and error[0]}", standing)
        if SECRET_PREFIX in plan.stdout:
            self._find("secret-shown", None, f"a plan of {writer.id}'s state shows it", standing)

    # Jobs.

    def _judge_job(self, job: Job) -> None:
        if job.hung:
            self._find("hang", job, job.id)
        report = job.report_file.read_text() if job.report else ""
        if SECRET_PREFIX in job.log + report:
            self._find("secret-shown", job, f"in the output of {job.id}", COMPARED)
        self._judge_changes(job)
        if self.state_is_broken():
            if job.report or not self._world.is_ours:
                self._find("broken-state", None, f"{job.id} left no valid state")
        else:
            self._judge_losses(job)
        if job.stopped_at:
            self._count_stop(job, job.stopped_at)
        elif job.calm:
            self._judge_healthy_job(job)
        if job.command in ("apply", "destroy") and not job.exit_code and not job.stopped_at:
            self._stop_is_open = False

    def _count_stop(self, job: Job, stopped_at: float) -> None:
        changes = self._world.cloud.changes_by(job.id)
        self._stop_is_open = True
        self.record.stops += 1
        self.record.stops_in_a_create += job.stopped_in_a_create
        if job.was_asked_to_stop:
            self.record.changes_after_a_stop += sum(it.began_at > stopped_at for it in changes)

    def _judge_changes(self, job: Job) -> None:
        for change in self._world.cloud.changes_by(job.id):
            target = change.target
            if change.action == "create":
                for twin in target.twins:
                    if twin in self._never_tracked():
                        detail = f"{job.id} made {target} beside {twin}"
                        knew = self._could_know(job, twin)
                        self._find("made-twice", target, detail, "fault" if knew else COMPARED)
            elif change.action == "delete" and self._should_have_stayed(target, job):
                detail = f"{job.id} destroyed {target}"
                self._find("wrongly-destroyed", target, detail, COMPARED)

    def _should_have_stayed(self, target: CloudObject, job: Job) -> bool:
        if target.name in self._world.handed_over:
            # Both engines' `destroy` ignores a `removed` block that no apply has carried out yet.
            pending = {resource.name for resource in self._world.configuration.forgotten}
            return job.command != "destroy" or target.name not in pending
        unfinished = target in self._ever_tainted and not target.answered_at
        return job.command != "destroy" and target.name in job.wanted and not unfinished

    def _judge_healthy_job(self, job: Job) -> None:
        if job.report.get("outcome") == "refused" and self._stop_is_open:
            return  # A create that was announced may have reached its provider, for all it knows.
        if job.exit_code:
            self._find("healthy-job-differs", job, f"{job.id} exited {job.exit_code}", COMPARED)
        elif job.command in ("apply", "destroy") and not (job.run and job.run.rival):
            wanted = job.wanted if job.command == "apply" else {}
            held = {it.name: entry.address for it, entry in self._in_state.items() if it.alive}
            if held != wanted:
                self._find("healthy-job-differs", job, f"{job.id} left {held}", COMPARED)
            if not self.record.stops and not any(it.troubled for it in self._world.jobs.values()):
                summaries = sorted(entry.summary for entry in self._in_state.values())
                self.record.undisturbed_states[str(self.event)] = summaries

    # Losses, and who named them.

    def _never_tracked(self) -> list[CloudObject]:
        made = (it for it in self._world.cloud.objects if it not in self._ever_tracked)
        return [it for it in made if it.creator and self._creator(it).contending]

    def _was_deleted_by_a_job(self, target: CloudObject) -> bool:
        return any(
            it.action == "delete" and it.target is target for it in self._world.cloud.changes
        )

    def _creator(self, target: CloudObject) -> Job:
        return self._world.jobs[target.creator or ""]

    def _tainted(self) -> list[CloudObject]:
        return [it for it, entry in self._in_state.items() if entry.tainted and it.creator]

    def _note_names(self, job: Job) -> None:
        reports = reports_in(job.report)
        listed = [it for r in reports for name in LISTS_OF_OBJECTS for it in r.get(name, [])]
        made = {self._creator(it).wanted[it.name] for it in self._never_tracked()}
        for doubt in (it for report in reports for it in report.get("uncertain", [])):
            if doubt["action"] == "create":
                self.record.uncertain_creates.setdefault(doubt["address"], doubt["address"] in made)
        said = "\n".join(re.findall("^tfbelay:.*", job.log, re.MULTILINE))
        for target in self._never_tracked() + self._tainted():
            address = self._creator(target).wanted[target.name]
            is_own = target.creator == job.id
            if not self._world.is_ours:
                named = is_own and (f"with {address}," in job.log or job.left_a_rescued_state())
            else:
                named = any(it["address"] == address or it.get("id") == target.id for it in listed)
                named |= any(report.get("incomplete") for report in reports)
                # A job's report is of its own run. It prints what an earlier run has left.
                named |= not is_own and bool(re.search(rf"{re.escape(address)}(?![\w\[])", said))
            if named:
                self.named.add(target)

    def _could_know(self, job: Job, target: CloudObject) -> bool:
        """Whether tfbelay, in this job, had the record of the run that made the object."""
        creator = self._creator(target)
        stored = self._world.history.store and not creator.troubled and not job.troubled
        return self._world.is_ours and (job.machine is creator.machine or stored)

    def _has_answered_for(self, job: Job, target: CloudObject) -> bool:
        """Whether the job has come to an end at which it had to name the object."""
        if target.creator == job.id:
            return bool(job.report) or not self._world.is_ours
        if "store-problem" in job.report.get("codes", []):
            return False  # It has asked a person to deal with a run that it could not take over.
        went_through = job.exit_code in (0, 123) and not job.stopped_at
        looks = job.command in ("apply", "destroy", "recover")
        return (
            looks and went_through and self._creator(target).over and self._could_know(job, target)
        )

    def _judge_losses(self, job: Job) -> None:
        all_clear = _is_all_clear(job.report)
        for lost in self.missing():
            if not self._has_answered_for(job, lost):
                continue
            if lost not in self.named:
                self._find("unnamed-object", lost, f"{job.id} did not name {lost}")
            own_or_recover = lost.creator == job.id or job.command == "recover"
            if all_clear and own_or_recover and lost not in self.named:
                self._find("false-all-clear", job, f"the state lacks {lost} after {job.id}")
            if own_or_recover and self._journal_had(lost, job):
                self._find("finished-object-lost", lost, f"{job.id} did not bring back {lost}")
        for tainted in self._tainted():
            if tainted not in self.named and self._has_answered_for(job, tainted):
                self._find("unnamed-taint", tainted, f"{job.id} did not name {tainted}")
        if all_clear and self._world.lock_holder() is job:
            self._find("false-all-clear", job, f"{job.id} left its lock")

    def _journal_had(self, lost: CloudObject, job: Job) -> bool:
        """Whether nothing kept tfbelay from putting a finished object into the state."""
        creator = self._creator(lost)
        if job.was_frozen and self._world.history.store:
            return False  # Another job may have taken its run over, and then it must not write.
        finished = lost.answered_at and creator.stopped_at and lost.answered_at < creator.stopped_at
        plain = creator.run and creator.run.way != "wrapper" and not creator.run.rival
        disturbed = creator.troubled or creator in self._others_wrote_after
        had_time = job is not creator or not job.was_asked_to_stop
        on_its_machine = self._world.is_ours and job.machine is creator.machine
        return bool(finished and plain and not disturbed and had_time and on_its_machine)


def _asked_for(writer: Job, target: CloudObject) -> bool:
    """An import, or a `recover` that a person ran, may put an object back."""
    return target.id in writer.imports or writer.command in ("recover", "by hand")


def _is_all_clear(report: Report) -> bool:
    listed = any(report.get(name) for name in LISTS_OF_OBJECTS)
    return bool(report.get("checked")) and not (
        listed or report.get("needs_person") or report.get("dismissed")
    )

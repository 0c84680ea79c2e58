//! Step 2, second half: keeps the slow objects whose create an earlier run's stop cut short.
//!
//! Such an object is in the state, tainted, so the engine would destroy it and make it again. tfbelay waits
//! until the cloud has finished it, and untaints it. `docs/slow-creates.md` describes this.

mod decision;
mod look;
mod notes;

use super::{resolve::NewRun, storing::RunStore};
use crate::{
    engine::{
        args::Mode,
        client::{CallLimits, EngineClient},
        config::lock_file,
        encryption,
        snapshot::Snapshot,
        state,
    },
    exit::Refusal,
    journal::receipts::has_rows,
    process::session::Session,
    report::{
        self,
        keeping::{self as words, WhyLeft},
    },
    rundir::format::cut_short::{CutShortNote, CutShortObject},
    sys::say::say,
};
use decision::{Remaining, Step};
use std::time::{Duration, Instant};

/// The provider waits no longer than this for any type in the table.
const WAIT_AT_MOST: Duration = Duration::from_secs(2 * 3600);
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Returns early if there is a stop request, which the later steps then obey.
pub fn keep(session: &mut Session, new_run: &NewRun, store: Option<&RunStore>) -> Result<(), Refusal> {
    let call = new_run.call;
    if !call.is_typed() || !matches!(&*call.invocation.command, "plan" | "apply" | "destroy" | "refresh") {
        return Ok(());
    }
    let providers = lock_file::read(&new_run.location.work_dir).unwrap_or_default();
    if !providers.iter().any(|provider| has_rows(&provider.source, &provider.version)) {
        return Ok(());
    }
    let store = store.map(RunStore::store);
    for (run_id, found) in session.run_in_thread(|| notes::find(new_run, store)) {
        let mut keeper = Keeper { session, new_run, client: new_run.client(), first_met_lock: None };
        if keeper.see_to(&found.note)? == Note::Spent {
            session.run_in_thread(|| found.delete(&run_id, store));
        }
    }
    Ok(())
}

#[derive(PartialEq)]
enum Note {
    /// None of its objects is tainted any more.
    Spent,
    StillNeeded,
}

struct Keeper<'a> {
    session: &'a mut Session,
    new_run: &'a NewRun<'a>,
    client: EngineClient,
    /// `-lock-timeout` counts from here, so that the wait for the cloud does not use it up.
    first_met_lock: Option<Instant>,
}

impl Keeper<'_> {
    /// Each round starts from the state as it is then, since another job may write it during a long wait.
    fn see_to(&mut self, note: &CutShortNote) -> Result<Note, Refusal> {
        let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
        let mut has_looked = false;
        loop {
            let Some(state) = self.read_state() else { return Ok(Note::StillNeeded) };
            let remaining = decision::remaining(note, &state, self.wants_keeping());
            if remaining.is_empty() {
                return Ok(Note::Spent);
            }
            // The entry lacks all that the cloud has worked out, such as an endpoint, until a refresh fills that in.
            if self.new_run.call.invocation.value("refresh") == Some("false") {
                for Remaining { object, .. } in remaining.iter().filter(|it| it.is_to_be_kept) {
                    say("not-kept", words::left(object, &WhyLeft::NoRefresh, &self.untaint_command(object)));
                }
                return Ok(Note::StillNeeded);
            }
            // Any write would make the saved plan stale.
            if self.new_run.location.saved_plan.is_some() {
                for Remaining { object, .. } in remaining.iter().filter(|it| it.is_to_be_kept) {
                    say("not-kept", words::under_a_saved_plan(object, &self.untaint_command(object)));
                }
                return Ok(Note::StillNeeded);
            }
            let to_look_at: Vec<&CutShortObject> =
                remaining.iter().filter(|it| it.needs_a_look()).map(|it| it.object).collect();
            if !has_looked && !to_look_at.is_empty() {
                say("looking-at-cut-short", words::looking(&to_look_at));
                has_looked = true;
            }
            let sightings = look::look(self.session, self.new_run, &self.client, &to_look_at);
            if self.session.stop.is_some() {
                return Ok(Note::StillNeeded);
            }

            let unseen =
                |it: &&Remaining| it.may_lead_to_another() && !sightings.contains_key(&it.object.address);
            if let Some(Remaining { object, .. }) = remaining.iter().find(unseen)
                && self.may_lead_to_a_destroy()
                && self.session.options.keeps()
            {
                return Err(Refusal::because("cut-short-not-seen", words::not_seen(object)));
            }

            let may_wait = started.elapsed() < WAIT_AT_MOST;
            let steps: Vec<(&CutShortObject, Step)> = remaining
                .iter()
                .map(|it| (it.object, decision::decide(it, sightings.get(&it.object.address), may_wait)))
                .collect();
            let busy: Vec<(&CutShortObject, &str)> = steps
                .iter()
                .filter_map(|(object, step)| match step {
                    Step::Wait { status } => Some((*object, status.as_str())),
                    _ => None,
                })
                .collect();
            if !busy.is_empty() {
                say("waiting-for-create", words::waiting(&busy, started.elapsed()));
            } else if let Some(outcome) = self.take_steps(&steps, &state)? {
                return Ok(outcome);
            }
            if !self.session.pause(pause) {
                return Ok(Note::StillNeeded);
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// `None` if another job has got in the way, so that the round must be repeated.
    fn take_steps(
        &mut self,
        steps: &[(&CutShortObject, Step)],
        looked_at: &Snapshot,
    ) -> Result<Option<Note>, Refusal> {
        let writes = |step: &Step| matches!(step, Step::Untaint | Step::Remove { .. });
        if steps.iter().any(|(_, step)| writes(step)) {
            let Some(state) = self.read_state() else { return Ok(Some(Note::StillNeeded)) };
            if state.summary != looked_at.summary {
                return Ok(None);
            }
        }
        let mut outcome = Note::Spent;
        for (object, step) in steps {
            let command = match step {
                Step::Untaint => "untaint",
                Step::Remove { .. } => "state rm",
                Step::Leave(why) => {
                    say("not-kept", words::left(object, why, &self.untaint_command(object)));
                    outcome = Note::StillNeeded;
                    continue;
                }
                Step::Nothing | Step::Wait { .. } => {
                    outcome = Note::StillNeeded;
                    continue;
                }
            };
            let written = self.write(command, object);
            if self.session.stop.is_some() {
                return Ok(Some(Note::StillNeeded));
            }
            if written == Written::LockIsHeld && self.may_wait_for_the_lock() {
                say("waiting-for-lock", words::waiting_for_the_lock(object));
                return Ok(None);
            }
            match (step, written) {
                (Step::Remove { other_id }, Written::Yes) => {
                    say("entry-removed", words::removed(object, other_id));
                }
                (Step::Remove { other_id }, _) => {
                    let command = self.shell_command(&["state", "rm"], object);
                    let text = words::not_removed(object, other_id, &command);
                    // The engine would go on to destroy that other object, or to plan that.
                    return Err(Refusal::because("entry-leads-to-another-object", text));
                }
                (_, Written::Yes) => say("kept", words::kept(object)),
                _ => {
                    say("not-kept", words::not_untainted(object, &self.untaint_command(object)));
                    outcome = Note::StillNeeded;
                }
            }
        }
        Ok(Some(outcome))
    }

    /// Nothing looks at the objects again before a saved plan is applied, so making one counts.
    fn may_lead_to_a_destroy(&self) -> bool {
        self.new_run.record.applies() || self.new_run.call.invocation.value("out").is_some()
    }

    fn may_wait_for_the_lock(&mut self) -> bool {
        self.first_met_lock.get_or_insert_with(Instant::now).elapsed() < self.new_run.call.lock_timeout()
    }

    fn wants_keeping(&self) -> bool {
        self.session.options.keeps() && self.new_run.location.mode != Mode::Destroy
    }

    /// Says so if the state cannot be read.
    fn read_state(&mut self) -> Option<Snapshot> {
        let limits = CallLimits { kill_on: Some(self.session.halt()), ..CallLimits::default() };
        let (files, client) = (&self.new_run.location.files, &self.client);
        let scratch = self.session.scratch();
        let read = self.session.run_in_thread(|| {
            // `state pull` would ignore `-state`, so a local file is read directly.
            let plain = match files.first() {
                Some(files) => {
                    let bytes = state::read_or_empty(&files.input).map_err(|why| format!("it {why}"))?;
                    encryption::decrypt_with(client, bytes, &scratch?, &limits)
                }
                None => client.pull_with(&limits),
            };
            Snapshot::of(&plain.map_err(|failure| failure.to_string())?).map_err(|why| why.to_string())
        });
        if let (Err(why), None) = (&read, self.session.stop) {
            say("not-kept", words::state_unread(why));
        }
        read.ok()
    }

    /// Runs the command under guard, as a run of its own. It always takes the lock and never waits for it: after
    /// a wait, the state would no longer be the one that was looked at.
    fn write(&mut self, command: &str, object: &CutShortObject) -> Written {
        let mut invocation = self.new_run.call.invocation.derive(command, &[]).with_words(self.state_flag());
        // OpenTofu may need them to reach or to decrypt the state. Terraform's older versions refuse them here.
        if self.new_run.engine().is_ok_and(|engine| engine.is_opentofu) {
            invocation = invocation.with_words(self.new_run.options.variables.clone());
        }
        invocation.operands = vec![object.address.clone()];
        let mut call = self.new_run.call.with(invocation);
        call.quiet = true;
        match call.run(self.session, self.new_run.root, &[].into()) {
            Ok(finished) if finished.end.is_some_and(|end| end.succeeded()) => Written::Yes,
            Ok(finished) if finished.ledger.lock_refused_by.is_some() => Written::LockIsHeld,
            Ok(finished) => {
                report::tell(&finished.report);
                Written::No
            }
            Err(refusal) => {
                say(refusal.reason, refusal.message);
                Written::No
            }
        }
    }

    /// With a remote backend an apply ignores `-state`, while `state rm` would obey it.
    fn state_flag(&self) -> Vec<String> {
        let NewRun { call, location, .. } = self.new_run;
        if location.uses_remote_state { Vec::new() } else { call.invocation.words_of(&["state"]) }
    }

    fn untaint_command(&self, object: &CutShortObject) -> String {
        self.shell_command(&["untaint"], object)
    }

    /// For a person to run on the state that this call uses.
    fn shell_command(&self, command: &[&str], object: &CutShortObject) -> String {
        let state_flag = self.state_flag();
        let state_flag: Vec<&str> = state_flag.iter().map(String::as_str).collect();
        self.client.shell_command_from_anywhere(&[command, &state_flag, &[&object.address]].concat())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Written {
    Yes,
    LockIsHeld,
    No,
}

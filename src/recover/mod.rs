//! Finishes what other supervisors left: stops what still runs, then repairs each open run.

pub mod import;
pub mod stored;
pub mod units;

use crate::{
    ci,
    engine::{args::Role, family::ProcessQuery, terragrunt},
    exit::{self, Refusal},
    process::{
        entry, environment,
        ladder::LINGER,
        options::Options,
        session::{Session, SessionResult},
        signaller::DYING_TIME,
        wire::Purpose,
    },
    repair::{self, RepairOptions, RepairPurpose, death, orphans},
    report::{stored::NOT_INITIALISED, verdict::Verdict},
    rundir::{
        Claim, Run, Unreadable,
        format::{
            finding::Pending,
            record::Cause,
            report::{Outcome, Report},
        },
        presence::Supervisor,
        root::Root,
        transcript,
        unguarded::{LeftTrace, UnguardedTrace},
    },
    store::{self, Leases},
    sys::{say::say, signals::Signal},
    takeover::Place,
};
use import::GivenId;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};
use stored::StoreRecovery;
use units::{Question, Unit};

/// A run that stops by its own grace period, which is not known here, is awaited this long.
const LONGEST_OWN_GRACE: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct RecoverOptions {
    pub import: bool,
    /// The ids from `--import ADDRESS=ID`.
    pub given_ids: Vec<GivenId>,
    pub assume_dead: bool,
    pub variables: Vec<String>,
    /// Only the runs of this supervisor, which has just been killed.
    pub only_supervisor: Option<String>,
    /// Only this Terragrunt unit, for the `recover` that has started this one.
    pub only_unit: Option<Unit>,
}

impl RecoverOptions {
    fn covers_all(&self) -> bool {
        self.only_supervisor.is_none() && self.only_unit.is_none()
    }

    fn purpose(&self, is_dismissed: bool) -> RepairPurpose {
        if self.import {
            RepairPurpose::RecoverAndImport
        } else if is_dismissed || self.only_supervisor.is_some() || ci::is_ci(&ci::process_env) {
            // Nobody has asked for what the state lacks to be put back. A pipeline runs `recover` after every job.
            RepairPurpose::Unattended
        } else {
            RepairPurpose::Recover
        }
    }
}

/// Returns the exit code. No thread may have started yet.
pub fn run(options: Options, wanted: &RecoverOptions) -> Result<u8, Refusal> {
    entry::fork(Purpose::Other, options, None, |session| {
        let options = RepairOptions {
            assume_dead: wanted.assume_dead,
            ..RepairOptions::of(session, wanted.variables.clone())
        };
        let mut recovery = Recovery {
            session,
            wanted,
            options,
            reports: Vec::new(),
            unused_ids: wanted.given_ids.clone(),
            units: BTreeSet::new(),
            knows_a_run: false,
            knows_the_state: false,
            has_searched_store: false,
            met_a_live_run: false,
        };
        let mut stored_state = recovery.stored_state();
        let named = recovery.session.options.run_dir.clone();
        for root in Root::existing(named.as_deref()) {
            let here = stored_state.take_if(|(home, _)| home.path == root.path);
            recovery.recover_root(&root, here.map(|(_, place)| place));
        }
        if let Some(unit) = &wanted.only_unit {
            recovery.add_unused_ids();
            unit.answer(recovery.reports, recovery.met_a_live_run);
            return SessionResult::silent(Report::new(Outcome::Completed, Some(0)));
        }
        if let Some(supervisor) = &wanted.only_supervisor {
            return recovery.result_after(supervisor);
        }
        recovery.recover_units();
        recovery.result()
    })
}

struct Recovery<'a> {
    session: &'a mut Session,
    wanted: &'a RecoverOptions,
    options: RepairOptions,
    reports: Vec<Report>,
    /// The given ids that no run has taken yet.
    unused_ids: Vec<GivenId>,
    /// The Terragrunt units that have open runs. Each gets a `recover` of its own, with its credentials.
    units: BTreeSet<PathBuf>,
    /// Whether any run, finished or not, is on record for this place.
    knows_a_run: bool,
    /// The current directory is initialised, so that the store can be asked for its runs.
    knows_the_state: bool,
    has_searched_store: bool,
    met_a_live_run: bool,
}

impl Recovery<'_> {
    /// With a store: the current directory's state, and the run directory that its stored runs are fetched into.
    fn stored_state(&mut self) -> Option<(Root, Place)> {
        if self.wanted.only_supervisor.is_some() {
            return None;
        }
        let place = stored::current_place(self.options.store.as_ref()?)?;
        match Root::prepare(self.session.options.run_dir.as_deref()) {
            Ok(root) => {
                self.knows_the_state = true;
                Some((root, place))
            }
            Err(refusal) => {
                self.reports.push(Report::of_problem(refusal.reason, refusal.message));
                None
            }
        }
    }

    /// Takes the leases of the stored runs on `here`, and of those in `root` that ran on other states.
    fn take_leases(&mut self, root: &Root, here: Option<&Place>) -> Leases {
        let Some(url) = &self.options.store else { return Leases::default() };
        let mut elsewhere = root.open_runs();
        elsewhere.retain(|run| {
            let is_here = here.is_some_and(|place| place.state.shares_name_in_store(&run.record));
            let is_ours = self.concerns(root, run) && self.unit_to_ask(run).is_none();
            !is_here && run.history().stored_in.is_some() && is_ours
        });
        let is_asked_for = self.wanted.purpose(false).is_asked_for();
        let mut recovery = StoreRecovery {
            url,
            lease: self.session.options.lease,
            options: &self.options,
            is_asked_for,
            may_do_without: store::is_auto(url) && !is_asked_for && self.last_run_had_no_store(root),
            has_searched: false,
            leases: Leases::default(),
            problems: Vec::new(),
            met_a_live_run: false,
        };
        let done = self.reports.clone();
        self.session.report_at_deadline = Some(Box::new(move || merged(done.clone())));
        self.session.run_in_thread(|| {
            if let Some(place) = here {
                recovery.take_over(root, place, None);
            }
            for run in elsewhere {
                recovery.take_over(root, &Place::of_run(&run), Some(&run.record.id));
            }
        });
        self.reports.extend(recovery.problems);
        self.met_a_live_run |= recovery.met_a_live_run;
        self.has_searched_store |= recovery.has_searched;
        recovery.leases
    }

    /// An `init` is never stored, so it shows nothing.
    fn last_run_had_no_store(&self, root: &Root) -> bool {
        let mut runs = root.runs().into_iter().flatten();
        let last = runs.rfind(|run| self.concerns(root, run) && run.record.role != Role::Migrates);
        last.is_some_and(|run| run.history().stored_in.is_none())
    }

    fn recover_root(&mut self, root: &Root, stored_state: Option<Place>) {
        let was_open: BTreeSet<_> = root.open_runs().into_iter().map(|run| run.dir).collect();
        if self.wanted.covers_all() {
            self.stop_supervisors(root);
            self.add_unguarded_engines(root);
        }
        self.options.leases = self.take_leases(root, stored_state.as_ref());
        self.set_aside_ambiguous_ids(root);
        // Newest first: of several runs that left one file broken, the last has the best copy.
        for run in root.runs().into_iter().rev() {
            match run {
                Ok(run) if self.concerns(root, &run) => {
                    self.knows_a_run = true;
                    // The same command may be run twice.
                    let imported = run.history().imported;
                    let is_done =
                        |given: &GivenId| imported.iter().any(|object| object.address == given.address);
                    self.unused_ids.retain(|given| !is_done(given));
                    let is_around_us = run.is_claimed() && environment::is_within(&run.record.supervisor);
                    if is_around_us {
                        continue;
                    }
                    if let Some(unit) = self.unit_to_ask(&run) {
                        self.units.insert(unit);
                    } else if run.is_open() || was_open.contains(&run.dir) {
                        let report = self.recover_run(root, &run);
                        self.reports.push(report);
                    }
                }
                Err(unreadable) if self.wanted.covers_all() && root.may_concern(&unreadable) => {
                    self.reports.push(of_unreadable(&unreadable));
                }
                _ => {}
            }
        }
        let leases = std::mem::take(&mut self.options.leases);
        self.session.run_in_thread(|| leases.release_all(root));
    }

    /// An id is one object's, so it must not go into two states that both list its address.
    fn set_aside_ambiguous_ids(&mut self, root: &Root) {
        if self.unused_ids.is_empty() {
            return;
        }
        let runs = root.open_runs().into_iter().filter(|run| self.concerns(root, run));
        let reports: Vec<Report> = runs.map(|run| repair::report_of(&run, &self.options)).collect();
        let is_ambiguous = |given: &mut GivenId| {
            let listing = reports.iter().filter(|report| import::listed(report, &given.address).is_some());
            listing.map(|report| &report.unit).collect::<BTreeSet<_>>().len() > 1
        };
        for GivenId { address, .. } in self.unused_ids.extract_if(.., is_ambiguous) {
            self.reports.push(of_ambiguous_address(&address));
        }
    }

    /// The Terragrunt unit whose own `recover` has to see to this run.
    fn unit_to_ask(&self, run: &Run) -> Option<PathBuf> {
        // A local state is repaired without credentials, and a broken one would fail Terragrunt's `init`.
        let needs_terragrunt = run.record.remote.is_some() || self.wanted.import;
        let is_ours = self.options.leases.holds(&run.record.id);
        if !self.wanted.covers_all() || !run.is_open() || !needs_terragrunt || is_ours {
            return None;
        }
        terragrunt::unit_of(&run.record.work_dir).map(PathBuf::from)
    }

    fn recover_units(&mut self) {
        // Those with open runs come first, in case this step is cut short.
        let mut units: Vec<PathBuf> = self.units.iter().cloned().collect();
        if self.options.store.is_some() {
            units.extend(units::to_search().into_iter().filter(|unit| !self.units.contains(unit)));
        }
        let mut ids = self.ids_by_unit(&units);
        for unit in &units {
            let mut question = self.question_for_units();
            question.args.extend(self.wanted.import.then(|| "--import".into()));
            for GivenId { address, id } in ids.remove(unit).unwrap_or_default() {
                question.args.push(format!("--import={address}={id}").into());
            }
            self.ask_unit(unit, &question);
        }
    }

    /// An id is one object's, so it goes only to the one unit that lists its address. Finding that unit
    /// takes a first `recover` in each, which imports and dismisses nothing.
    fn ids_by_unit(&mut self, units: &[PathBuf]) -> BTreeMap<PathBuf, Vec<GivenId>> {
        let mut ids: BTreeMap<PathBuf, Vec<GivenId>> = BTreeMap::new();
        if self.unused_ids.is_empty() {
            return ids;
        }
        let mut question = self.question_for_units();
        question.environment.push(("TFBELAY_DISMISS", None));
        let answers: Vec<_> = units.iter().map(|unit| (unit, self.ask_unit(unit, &question))).collect();
        for given in std::mem::take(&mut self.unused_ids) {
            let lists_it = |report: &Report| import::listed(report, &given.address).is_some();
            let listing = answers.iter().filter(|(_, reports)| reports.iter().any(lists_it));
            match listing.map(|(unit, _)| *unit).collect::<Vec<_>>()[..] {
                [] => self.unused_ids.push(given),
                [unit] => ids.entry(unit.clone()).or_default().push(given),
                _ => self.reports.push(of_ambiguous_address(&given.address)),
            }
        }
        ids
    }

    fn question_for_units(&self) -> Question {
        let mut args = vec!["recover".into()];
        args.extend(self.wanted.assume_dead.then(|| "--assume-dead".into()));
        let mut environment = self.session.options.for_inner_calls();
        environment.push(("TFBELAY_IMPORT", None));
        let (variables, searches_store) = (self.wanted.variables.clone(), self.options.store.is_some());
        Question { args, environment, variables, searches_store }
    }

    /// Returns the unit's reports. They replace any earlier ones on the same runs.
    fn ask_unit(&mut self, unit: &Path, question: &Question) -> Vec<Report> {
        if self.session.stop.is_some() {
            return Vec::new();
        }
        let done = self.reports.clone();
        self.session.report_at_deadline = Some(Box::new(move || merged(done.clone())));
        let answer = question.ask(unit, &mut |command| units::run_in_session(self.session, unit, command));
        let is_replaced = |known: &Report| {
            answer.reports.iter().any(|new| new == known || (new.run.is_some() && new.run == known.run))
        };
        self.reports.retain(|known| !is_replaced(known));
        self.reports.extend(answer.reports.clone());
        self.met_a_live_run |= answer.met_a_live_run;
        self.has_searched_store |= question.searches_store;
        answer.reports
    }

    fn add_unguarded_engines(&mut self, root: &Root) {
        for trace in UnguardedTrace::left_in(root) {
            if self.options.dismissal.covers(&trace.id) {
                let _ = fs::remove_file(trace.path);
            } else {
                self.reports.push(of_unguarded_engine(&trace));
            }
        }
    }

    fn concerns(&self, root: &Root, run: &Run) -> bool {
        if let Some(unit) = &self.wanted.only_unit {
            let is_in_unit = terragrunt::unit_of(&run.record.work_dir) == Some(&*unit.directory);
            // A named run directory would cover the runs of every unit.
            let unnamed = Root { named: false, ..root.clone() };
            return is_in_unit
                || self.options.leases.holds(&run.record.id)
                || repair::belongs_to_current_directory(&unnamed, run);
        }
        match &self.wanted.only_supervisor {
            Some(supervisor) => [&run.record.job, &run.record.supervisor].contains(&supervisor),
            None => {
                self.options.leases.holds(&run.record.id) || repair::belongs_to_current_directory(root, run)
            }
        }
    }

    fn stop_supervisors(&mut self, root: &Root) {
        let grace = self.session.options.grace;
        let mut live = Supervisor::all(root);
        live.retain(|supervisor| {
            !environment::is_within(&supervisor.id) && supervisor.ask_to_stop(grace).is_ok()
        });
        if !live.is_empty() {
            say("stopping-live-run", "a run is still going. Stopping it, and waiting for it.");
        }
        let give_up = Instant::now() + grace.unwrap_or(LONGEST_OWN_GRACE) + 2 * LINGER;
        while live.iter().any(Supervisor::is_alive) && Instant::now() < give_up && self.session.pause(POLL) {}
    }

    fn recover_run(&mut self, root: &Root, run: &Run) -> Report {
        let _claim = match self.wait_for_claim(run) {
            Ok(Some(claim)) => claim,
            Ok(None) => return repair::report_of(run, &self.options),
            Err(pending) => return self.left_alone(run, pending),
        };
        if self.session.stop.is_some() {
            return repair::report_of(run, &self.options);
        }
        self.prepare_for_a_cancel(run);
        let is_dismissed = self.options.dismissal.covers(&run.record.id);
        let options = &self.options.with_purpose(self.wanted.purpose(is_dismissed));
        let grace = self.session.grace();
        let repaired = self.session.run_in_thread(|| {
            orphans::stop_engine(run, options, grace);
            death::establish(run, options, grace)?;
            Ok(repair::repair_run(run, &transcript::replay(run), options))
        });
        let mut report = match repaired {
            Ok(report) => report,
            Err(pending) => return self.left_alone(run, pending),
        };
        if self.wanted.import && run.history().death.is_some() {
            let is_listed = |given: &mut GivenId| import::listed(&report, &given.address).is_some();
            let given: Vec<GivenId> = self.unused_ids.extract_if(.., is_listed).collect();
            report = import::lost_objects(self.session, root, run, report, &given, options);
            self.prepare_for_a_cancel(run);
        }
        if is_dismissed && report.needs_person && self.session.stop.is_none() {
            let options = self.options.with_purpose(RepairPurpose::Dismiss);
            report = self.session.run_in_thread(|| repair::dismiss(run, &options));
        }
        report
    }

    /// `None` if the run has been closed meanwhile.
    fn wait_for_claim(&mut self, run: &Run) -> Result<Option<Claim>, Pending> {
        let not_usable = |why: String| Pending::DirectoryNotUsable { why };
        let give_up = Instant::now() + self.session.grace() + 2 * LINGER;
        let (mut say_at, mut claim) = (Some(Instant::now() + Duration::from_secs(3)), run.claim());
        while matches!(claim, Ok(None)) && run.is_open() {
            if Instant::now() > give_up || !self.session.pause(POLL) {
                return Err(Pending::AnotherTfbelay);
            }
            if say_at.take_if(|at| *at < Instant::now()).is_some() {
                say(
                    "waiting-for-another-tfbelay",
                    format!(
                        "another tfbelay is working on run {}. Waiting until it has ended.",
                        run.record.id
                    ),
                );
            }
            claim = run.claim();
        }
        run.reload().map_err(|unreadable| not_usable(unreadable.to_string()))?;
        if !run.is_open() {
            return Ok(None);
        }
        claim.map_err(|error| not_usable(format!("{} cannot be written to: {error}", run.dir.display())))
    }

    /// If the backend hangs and this step is cancelled, it leaves on time with what is known by then.
    fn prepare_for_a_cancel(&mut self, run: &Run) {
        let (done, run, options) = (self.reports.clone(), run.clone(), self.options.clone());
        self.session.report_at_deadline = Some(Box::new(move || {
            let current = repair::preview(&run, &transcript::replay(&run), &options, Pending::StillRepairing);
            merged([done.clone(), vec![current]].concat())
        }));
    }

    fn left_alone(&self, run: &Run, pending: Pending) -> Report {
        let is_running = matches!(pending, Pending::AnotherTfbelay | Pending::EngineOutOfReach);
        let report = repair::preview(run, &transcript::replay(run), &self.options, pending);
        if is_running { Report { outcome: Outcome::Running, exit_code: None, ..report } } else { report }
    }

    fn add_unused_ids(&mut self) {
        for GivenId { address, .. } in std::mem::take(&mut self.unused_ids) {
            let text =
                format!("{address} was not imported, since no run that could be repaired here lists it.");
            self.reports.push(Report::of_problem("import-address-unknown", text));
        }
    }

    /// Adds what this command was asked to do and could not. It then needs a person, and never exits 0.
    fn add_what_was_left_undone(&mut self) {
        self.add_unused_ids();
        let had_nowhere_to_look =
            !self.knows_the_state && !self.has_searched_store && !self.knows_a_run && self.reports.is_empty();
        if self.options.store.is_some() && had_nowhere_to_look {
            let report = Report::of_problem(
                "store-not-searched",
                format!("Nothing was checked, because {NOT_INITIALISED}"),
            );
            self.reports.push(Report { outcome: Outcome::Unknown, ..report });
        }
    }

    fn result(mut self) -> SessionResult {
        self.add_what_was_left_undone();
        let has_nothing = self.reports.is_empty();
        let mut report = merged(self.reports);
        let code = self.session.stop.map_or(Verdict::of(&report).exit_code(), Cause::exit_code);
        if has_nothing {
            if self.met_a_live_run {
                say("only-a-live-run", ONLY_A_LIVE_RUN);
            } else if self.has_searched_store {
                say("nothing-to-recover", NOTHING_STORED);
            } else if self.knows_a_run {
                say("nothing-to-recover", NOTHING_TO_RECOVER);
            } else {
                report.outcome = Outcome::Unknown;
                report.add_code("no-run-on-record");
                report.note(NO_RECORD);
            }
        }
        SessionResult::of(report).with_code(code)
    }

    /// The command of a supervisor that was killed ends as killed, whatever has been repaired.
    fn result_after(self, supervisor: &str) -> SessionResult {
        let report = merged(self.reports);
        if let Some(cause) = self.session.stop {
            return SessionResult::of(report).with_code(cause.exit_code());
        }
        ProcessQuery::marked(supervisor).kill_all(DYING_TIME);
        let killed = exit::for_signal(Signal::SIGKILL as i32);
        SessionResult::of(Report { outcome: Outcome::Killed, exit_code: Some(killed), ..report })
            .with_code(killed)
    }
}

const NOTHING_TO_RECOVER: &str =
    "there is nothing to recover: each run on record here has ended and needs nothing more.";
const ONLY_A_LIVE_RUN: &str = "a run on this state is still going, so nothing was recovered.";
const NOTHING_STORED: &str = "there is nothing to recover, here or in the store.";
const NO_RECORD: &str = "no run is on record for this directory, so nothing was checked. If one ran on another machine, \
    or with another --run-dir, it may have left a lock and objects. Give `recover` the --store or the --run-dir that the job had.";

fn merged(mut reports: Vec<Report>) -> Report {
    reports.sort_by(|a, b| a.run.cmp(&b.run));
    Report::merge(reports)
}

fn of_ambiguous_address(address: &str) -> Report {
    let text = format!(
        "{address} was not imported, since runs on several states list that address. Run `recover` in the \
         directory of the one that you mean, or add an import block there."
    );
    Report::of_problem("import-address-ambiguous", text)
}

pub fn of_unguarded_engine(LeftTrace { id, directory, .. }: &LeftTrace) -> Report {
    let text = format!(
        "A script in {directory} ran an engine past tfbelay, and was stopped or killed meanwhile. That engine may \
         have left a lock, and objects that the state lacks. Give the job's log to `tfbelay report --from-log`, and \
         deal with what it names. Then run this `recover` again with TFBELAY_DISMISS={id}."
    );
    Report::of_problem("unguarded-engine", text)
}

fn of_unreadable(unreadable: &Unreadable) -> Report {
    let way_on = match unreadable {
        Unreadable::Newer(_) => "Recover it with that tfbelay.",
        _ => "Look through its directory for copies of state that you need, and then delete that directory.",
    };
    Report::of_problem("unreadable-run", format!("{unreadable}. {way_on}"))
}

//! Learns each create's address from the engine's output. To keep that output unambiguous, it holds
//! back a plan's reply until the create before it, of the same type, has made its call.

use super::{addresses::Addresses, recorder::Recorder};
use crate::{
    engine::{
        address::type_of,
        output::{
            Action, Event, Reader,
            intent::{self, Intent},
            lines::Lines,
        },
        stream::CHUNK,
    },
    journal::{Planned, Record},
};
use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    fs::File,
    os::unix::fs::FileExt,
    path::PathBuf,
    rc::Rc,
    time::Duration,
};
use tokio::{
    sync::{Mutex, Notify},
    time::{self, Instant},
};

/// How long to wait for a call after its plan, or for a line after its call. It takes about a millisecond,
/// unless the engine has found fault with the plan and never makes the call.
const LONGEST_WAIT: Duration = Duration::from_secs(4);
const SHORTEST_WAIT: Duration = Duration::from_millis(20);
const SILENCE: Duration = Duration::from_millis(500);
const LOOK_AGAIN: Duration = Duration::from_millis(2);

pub struct Creates {
    outputs: RefCell<Vec<Output>>,
    recorder: Rc<Recorder>,
    addresses: RefCell<Addresses>,
    turns: RefCell<HashMap<String, Rc<Turn>>>,
    /// Plans in the plan phase are followed by no call, and are not held.
    applying: Cell<bool>,
    /// The engine prints no plan then, so a line that looks like part of one is someone else's.
    has_saved_plan: bool,
    planned_a_create: Cell<bool>,
    /// The output shows a change to any resource but the engine's built-in one.
    pub printed_a_providers_change: Cell<bool>,
    wait_for_call: Patience,
    wait_for_line: Patience,
}

/// The right to be between plan and call, for one type.
#[derive(Default)]
struct Turn {
    /// Those who wait are served in order.
    queue: Mutex<()>,
    taken_at: Cell<Option<Instant>>,
    given_back: Notify,
}

/// A time limit that shrinks each time it runs out, so that many failures in a row cost little.
struct Patience(Cell<Duration>);

/// One of the files that the engine's output may go to.
struct Output {
    path: PathBuf,
    file: Option<File>,
    position: u64,
    lines: Lines,
    reader: Reader,
}

impl Creates {
    pub fn new(
        outputs: impl IntoIterator<Item = PathBuf>,
        has_saved_plan: bool,
        recorder: Rc<Recorder>,
    ) -> Self {
        let mut addresses = Addresses::default();
        for address in &recorder.facts.planned_creates {
            addresses.create_planned(address);
        }
        Self {
            recorder,
            outputs: RefCell::new(outputs.into_iter().map(Output::new).collect()),
            addresses: RefCell::new(addresses),
            turns: RefCell::default(),
            applying: Cell::new(has_saved_plan),
            has_saved_plan,
            planned_a_create: Cell::new(false),
            printed_a_providers_change: Cell::new(false),
            wait_for_call: Patience(LONGEST_WAIT.into()),
            wait_for_line: Patience(LONGEST_WAIT.into()),
        }
    }

    pub fn engine_writes_straight_to_the_file(&self) {
        self.addresses.borrow_mut().lines_come_first = true;
    }

    /// Whether the engine has finished planning.
    pub fn is_applying(&self) -> bool {
        if !self.applying.get() {
            self.read_output();
        }
        self.applying.get()
    }

    /// For a new connection, which may be the apply's first. Through a terminal or a pipe, the summary that
    /// ends the plan may still be on its way, so this waits for that or for the output to fall silent.
    pub async fn wait_for_a_late_summary(&self) {
        if !self.planned_a_create.get() || self.addresses.borrow().lines_come_first {
            return;
        }
        let bytes_read = || self.outputs.borrow().iter().map(|output| output.position).sum::<u64>();
        let started = Instant::now();
        let (mut last_seen, mut last_grew) = (bytes_read(), started);
        while !self.is_applying() && last_grew.elapsed() < SILENCE && started.elapsed() < LONGEST_WAIT {
            time::sleep(LOOK_AGAIN).await;
            if bytes_read() != last_seen {
                (last_seen, last_grew) = (bytes_read(), Instant::now());
            }
        }
    }

    /// Returns when the reply to the plan of a create may go to the engine.
    pub async fn wait_for_turn(&self, type_name: &str) {
        if !self.is_applying() {
            self.planned_a_create.set(true);
            return;
        }
        let turn = self.turn(type_name);
        let _first_in_queue = turn.queue.lock().await;
        if let Some(taken_at) = turn.taken_at.get() {
            let waited = time::timeout_at(taken_at + self.wait_for_call.limit(), turn.given_back.notified());
            self.wait_for_call.note(waited.await.is_ok());
        }
        turn.taken_at.set(Some(Instant::now()));
        self.addresses.borrow_mut().reply_released(type_name);
    }

    /// For the call of a change that has just come: one address if it is certain, and otherwise several or none.
    /// Only a create needs them.
    pub async fn addresses_of_call(&self, action: Action, type_name: &str) -> Vec<String> {
        if action != Action::Create {
            self.read_output();
            return Vec::new();
        }
        self.applying.set(true);
        let give_up_at = Instant::now() + self.wait_for_line.limit();
        let has_every_line = || {
            self.read_output();
            self.addresses.borrow().has_every_line(type_name)
        };
        while !has_every_line() && Instant::now() < give_up_at {
            time::sleep(LOOK_AGAIN).await;
        }
        let found = self.addresses.borrow_mut().match_call(type_name);
        self.wait_for_line.note(found.len() == 1);

        let turn = self.turn(type_name);
        turn.taken_at.set(None);
        turn.given_back.notify_waiters();
        found
    }

    fn turn(&self, type_name: &str) -> Rc<Turn> {
        self.turns.borrow_mut().entry(type_name.to_owned()).or_default().clone()
    }

    /// Also journals what the plan says, and each line that says that a change has started or finished.
    pub fn read_output(&self) {
        for output in self.outputs.borrow_mut().iter_mut() {
            output.read_new_lines(&mut |reader, line| {
                self.take_intents(line);
                reader.line(line, &mut |event| self.take_event(event));
            });
        }
    }

    /// The reader passes over a line that it takes for quoted text. That is not safe here: a false line can only
    /// add a candidate, while a missed one could leave a false one alone.
    fn take_intents(&self, line: &str) {
        let mut addresses = self.addresses.borrow_mut();
        let intents = if self.has_saved_plan { Vec::new() } else { intent::in_plan(line) };
        for (address, intent) in intents {
            if matches!(intent, Intent::Create | Intent::Replace) {
                addresses.create_planned(&address);
            }
            self.recorder.append(Record::Planned(Planned::new(address, intent)));
        }
        if let Some(address) = intent::started_create(line) {
            addresses.create_printed(&address);
        }
    }

    fn take_event(&self, event: Event) {
        match event {
            Event::Planned => self.applying.set(true),
            Event::Step(step) => {
                self.recorder.append(Record::Printed((&step).into()));
                if type_of(&step.address) != "terraform_data" {
                    self.printed_a_providers_change.set(true);
                }
                match (step.action, step.finished) {
                    (Action::Create, false) => self.addresses.borrow_mut().create_printed(&step.address),
                    (Action::Create, true) => self.addresses.borrow_mut().completion_printed(&step.address),
                    _ => {}
                }
            }
            _ => {}
        }
    }
}

impl Patience {
    fn limit(&self) -> Duration {
        self.0.get()
    }

    fn note(&self, came_in_time: bool) {
        let next = if came_in_time { self.limit() * 2 } else { self.limit() / 4 };
        self.0.set(next.clamp(SHORTEST_WAIT, LONGEST_WAIT));
    }
}

impl Output {
    fn new(path: PathBuf) -> Self {
        Self { path, file: None, position: 0, lines: Lines::default(), reader: Reader::for_run([].into()) }
    }

    /// A line that is only half written is kept until its end has come.
    fn read_new_lines(&mut self, take: &mut dyn FnMut(&mut Reader, &str)) {
        if self.file.is_none() {
            self.file = File::open(&self.path).ok();
        }
        let Some(file) = &self.file else { return };
        let end = file.metadata().map_or(self.position, |meta| meta.len());
        if end < self.position {
            // A wrapper has opened `/dev/stdout` anew, which empties a file.
            self.position = 0;
        }
        let mut buffer = vec![0; CHUNK.min((end - self.position) as usize)];
        while self.position < end {
            let Ok(length @ 1..) = file.read_at(&mut buffer, self.position) else { break };
            self.position += length as u64;
            self.lines.feed(&buffer[..length], &mut |line| take(&mut self.reader, line));
        }
    }
}

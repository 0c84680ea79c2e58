//! The changes that the engine has announced, and that have neither finished nor been matched with a call.
//!
//! The lines are counted, because the engine announces the destroy of each deposed object by the same address.

use crate::{
    engine::{address::Address, output::Action},
    journal::format::records::Record,
};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Announcements {
    counts: BTreeMap<(Action, Address), Counts>,
    open: BTreeMap<Action, BTreeSet<Address>>,
}

#[derive(Default)]
struct Counts {
    started: usize,
    called: usize,
    finished: usize,
    /// For a destroy: the places in the whole journal of the lines that say it has finished.
    finishes_at: Vec<usize>,
}

impl Announcements {
    /// Nothing is open yet. The caller goes through the same records, and tells of each line in turn.
    pub fn of(records: &[Record]) -> Self {
        let mut announcements = Self::default();
        for (place, record) in records.iter().enumerate() {
            if let Record::Printed(line) = record
                && line.finished
                && line.action() == Action::Delete
                && let Some(address) = Address::parse(&line.address)
            {
                announcements.counts.entry((Action::Delete, address)).or_default().finishes_at.push(place);
            }
        }
        announcements
    }

    /// Orders the open destroys by when they finish. Those that the journal does not see finish come last.
    pub fn turn_to_finish(&self, address: &Address) -> usize {
        let counts = self.counts.get(&(Action::Delete, address.clone()));
        let next = counts.and_then(|counts| counts.finishes_at.get(counts.called.max(counts.finished)));
        next.copied().unwrap_or(usize::MAX)
    }

    pub fn started(&mut self, action: Action, address: &Address) {
        self.count(action, address, |counts| counts.started += 1);
    }

    pub fn called(&mut self, action: Action, address: &Address) {
        self.count(action, address, |counts| counts.called += 1);
    }

    pub fn finished(&mut self, action: Action, address: &Address) {
        self.count(action, address, |counts| counts.finished += 1);
    }

    pub fn open(&self, action: Action) -> impl Iterator<Item = &Address> {
        self.open.get(&action).into_iter().flatten()
    }

    pub fn is_open(&self, action: Action, address: &Address) -> bool {
        self.open.get(&action).is_some_and(|open| open.contains(address))
    }

    fn count(&mut self, action: Action, address: &Address, add: impl FnOnce(&mut Counts)) {
        let counts = self.counts.entry((action, address.clone())).or_default();
        add(counts);
        let open = self.open.entry(action).or_default();
        if counts.started > counts.called.max(counts.finished) {
            open.insert(address.clone());
        } else {
            open.remove(address);
        }
    }
}

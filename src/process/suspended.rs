//! Makes processes stand still. Ctrl-Z, the look at the lock, the check of the queue and the store's watchdog can
//! each need that of one engine at the same time, so it goes on only when the last of them lets go.

use crate::{
    engine::family::ProcessQuery,
    sys::signals::{self, Signal},
};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};

/// How many holders each suspended process has.
static HOLDERS: Mutex<BTreeMap<i32, usize>> = Mutex::new(BTreeMap::new());

/// Processes that stand still at least until this is dropped.
#[derive(Default)]
pub struct Suspended(BTreeSet<i32>);

impl Suspended {
    pub fn engines_of(processes: &ProcessQuery) -> Self {
        let mut suspended = Self::default();
        suspended.add(processes.engines(&processes.find()).iter().map(|engine| engine.pid));
        suspended
    }

    /// A process that is here already is stopped again, in case something else has woken it.
    pub fn add(&mut self, pids: impl IntoIterator<Item = i32>) {
        let mut holders = HOLDERS.lock();
        for pid in pids {
            if self.0.insert(pid) {
                *holders.entry(pid).or_default() += 1;
            }
            signals::send(pid, Signal::SIGSTOP);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn resume(&mut self) {
        self.let_go(|pid| signals::send(pid, Signal::SIGCONT));
    }

    /// For processes that have ended, whose IDs may be given to others.
    pub fn forget(&mut self) {
        self.let_go(|_| {});
    }

    fn let_go(&mut self, mut when_last: impl FnMut(i32)) {
        let mut holders = HOLDERS.lock();
        for pid in std::mem::take(&mut self.0) {
            match holders.get_mut(&pid) {
                Some(count) if *count > 1 => *count -= 1,
                _ => {
                    holders.remove(&pid);
                    when_last(pid);
                }
            }
        }
    }
}

impl Drop for Suspended {
    fn drop(&mut self) {
        self.resume();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_holder_wakes_a_process() {
        // No process can have this ID.
        let pid = i32::MAX;
        let mut holders = [Suspended::default(), Suspended::default()];
        holders.iter_mut().for_each(|holder| holder.add([pid, pid]));
        let woken = holders.map(|mut holder| {
            let mut woken = Vec::new();
            holder.let_go(|pid| woken.push(pid));
            woken
        });
        assert_eq!(woken, [vec![], vec![pid]]);
    }
}

//! The tfbelay processes that supervise a script's engine calls, as the outer one sees them.

use crate::{
    exit,
    process::{
        session::{Event, Sender},
        wire::{self, FromInner, Hello, InnerReport, Purpose, ToInner},
    },
    rundir::format::report::{Outcome, Report},
};
use std::{
    collections::BTreeMap,
    os::unix::net::{UnixListener, UnixStream},
    thread,
};

#[derive(Default)]
pub struct Inners {
    connected: BTreeMap<usize, Inner>,
    reports: BTreeMap<usize, Report>,
    /// One went without a report, so it may have left a run to repair.
    pub lost_one: bool,
    /// One has failed because of tfbelay, where the bare engine might have succeeded.
    pub failed_one: bool,
    pub refused_an_apply: bool,
}

struct Inner {
    socket: UnixStream,
    hello: Hello,
    stage: Stage,
    is_at_prompt: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Working,
    Reported,
    /// It has reported, and its supervisor carries on in the background.
    Lingering,
}

impl Inners {
    /// From now on, each call that connects arrives as events.
    pub fn accept(listener: UnixListener, sender: Sender) {
        thread::spawn(move || {
            for (number, socket) in listener.incoming().flatten().enumerate() {
                let Ok(reader) = socket.try_clone() else { continue };
                let sender = sender.clone();
                thread::spawn(move || {
                    // A call says nothing more until it is welcomed, so this reads no more than one line.
                    let Some(hello) = socket.try_clone().ok().and_then(|it| wire::messages(it).next()) else {
                        return;
                    };
                    sender.send(Event::Joined(number, socket, hello));
                    for message in wire::messages(reader) {
                        sender.send(Event::Inner(number, Some(message)));
                    }
                    sender.send(Event::Inner(number, None));
                });
            }
        });
    }

    pub fn add(&mut self, number: usize, socket: UnixStream, hello: Hello) {
        self.connected.insert(number, Inner { socket, hello, stage: Stage::Working, is_at_prompt: false });
    }

    /// With no message, the call has gone.
    pub fn hear(&mut self, number: usize, message: Option<FromInner>) {
        let Some(inner) = self.connected.get_mut(&number) else { return };
        match message {
            Some(FromInner::AtPrompt(is_at_prompt)) => inner.is_at_prompt = is_at_prompt,
            Some(FromInner::Report(InnerReport { report, lingering, silent })) => {
                inner.stage = if lingering { Stage::Lingering } else { Stage::Reported };
                wire::send(&inner.socket, &ToInner::Receipt);
                self.failed_one |= has_failed_because_of_tfbelay(&report);
                self.refused_an_apply |=
                    inner.hello.purpose == Purpose::Create && report.outcome == Outcome::Refused;
                if !silent {
                    self.reports.insert(number, *report);
                }
            }
            None => {
                if inner.stage == Stage::Working {
                    (self.lost_one, self.failed_one) = (true, true);
                }
                self.connected.remove(&number);
            }
        }
    }

    pub fn tell(&self, message: &ToInner) {
        for inner in self.connected.values() {
            wire::send(&inner.socket, message);
        }
    }

    pub fn pids(&self) -> Vec<i32> {
        self.connected.values().flat_map(|inner| inner.hello.pids).collect()
    }

    /// The processes that have made the calls.
    pub fn callers(&self) -> Vec<i32> {
        self.connected.values().map(|inner| inner.hello.parent).collect()
    }

    pub fn any_is_at_prompt(&self) -> bool {
        self.connected.values().any(|inner| inner.is_at_prompt)
    }

    pub fn any_is_lingering(&self) -> bool {
        self.connected.values().any(|inner| inner.stage == Stage::Lingering)
    }

    pub fn any_is_changing_objects(&self) -> bool {
        self.connected.values().any(|it| it.stage == Stage::Working && it.hello.purpose != Purpose::Other)
    }

    pub fn any_is_destroying(&self) -> bool {
        self.connected.values().any(|it| it.stage == Stage::Working && it.hello.purpose == Purpose::Destroy)
    }

    pub fn all_reported(&self) -> bool {
        self.connected.values().all(|inner| inner.stage != Stage::Working)
    }

    pub fn all_gone(&self) -> bool {
        self.connected.is_empty()
    }

    pub fn all_gone_or_lingering(&self) -> bool {
        self.connected.values().all(|inner| inner.stage == Stage::Lingering)
    }

    /// A `recover` in the script reports on earlier calls again, and its report replaces theirs.
    pub fn into_reports(self) -> Vec<Report> {
        let mut reports: Vec<Report> = Vec::new();
        for report in self.reports.into_values() {
            let covered = report.run_ids();
            reports.retain(|earlier| earlier.run.as_deref().is_none_or(|run| !covered.contains(&run)));
            reports.push(report);
        }
        reports
    }
}

/// A killed or crashed engine counts too. Bare, it would have left its lock, which stops whatever comes next.
fn has_failed_because_of_tfbelay(report: &Report) -> bool {
    match report.outcome {
        Outcome::Completed => report.exit_code == Some(exit::NEEDS_PERSON),
        // When the relay dies, the engine fails with an error of its own.
        Outcome::Failed => {
            report.exit_code != Some(1) || report.notices.iter().any(|code| code == "relay-died")
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_success_or_the_engines_own_error_is_not_tfbelays_doing() {
        use Outcome::*;
        let judge = |(outcome, code)| has_failed_because_of_tfbelay(&Report::new(outcome, Some(code)));
        assert_eq!([(Completed, 0), (Completed, 2), (Failed, 1)].map(judge), [false; 3]);
        let others =
            [(Completed, 123), (Failed, 11), (Killed, 137), (TimedOut, 124), (Refused, 125), (Stopped, 143)];
        assert_eq!(others.map(judge), [true; 6]);
    }
}

//! The tfbelay processes that supervise a script's engine calls, as the outer one sees them.

use crate::{
    process::{
        session::{Event, Sender},
        wire::{self, Hello, InnerReport, Purpose, ToInner},
    },
    rundir::format::report::Report,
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
    /// One went without a report, so it may have left a run unsettled.
    pub lost_one: bool,
}

struct Inner {
    socket: UnixStream,
    hello: Hello,
    stage: Stage,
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
                    for report in wire::messages(reader) {
                        sender.send(Event::Inner(number, Some(report)));
                    }
                    sender.send(Event::Inner(number, None));
                });
            }
        });
    }

    pub fn add(&mut self, number: usize, socket: UnixStream, hello: Hello) {
        self.connected.insert(number, Inner { socket, hello, stage: Stage::Working });
    }

    pub fn take_report(&mut self, number: usize, message: InnerReport) {
        if let Some(inner) = self.connected.get_mut(&number) {
            inner.stage = if message.lingering { Stage::Lingering } else { Stage::Reported };
            self.reports.insert(number, *message.report);
        }
    }

    pub fn remove(&mut self, number: usize) {
        if let Some(inner) = self.connected.remove(&number) {
            self.lost_one |= inner.stage == Stage::Working;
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

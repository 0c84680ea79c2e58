//! What all of the relay's connections share.

use super::{
    control::{FromRelay, Setup, StartingState},
    creates::Creates,
    outbox::Outbox,
    pool::Seat,
    provider::Launcher,
    recorder::Recorder,
    stops::{Stopping, Stops},
};
use crate::{
    journal::{Record, Start},
    rundir::RunFile,
};
use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};
use tokio::sync::watch;

pub struct Relay {
    pub setup: Setup,
    pub outbox: Outbox,
    pub launcher: Rc<Launcher>,
    pub recorder: Rc<Recorder>,
    pub creates: Creates,
    pub stops: Stops,
    pub engine_has_ended: Cell<bool>,
    /// The connections that the engine opened while it planned.
    plan_seats: RefCell<Vec<Rc<Seat>>>,
    engine_has_called: Cell<bool>,
    has_held_engine: Cell<bool>,
    gate_is_open: watch::Sender<bool>,
}

impl Relay {
    pub fn new(setup: Setup, outbox: Outbox, recorder: Rc<Recorder>) -> Self {
        let launcher = Rc::new(Launcher::new(setup.sockets.clone(), outbox.clone(), recorder.clone()));
        let outputs = [setup.path(RunFile::Output), setup.path(RunFile::Terminal)];
        Self {
            creates: Creates::new(outputs, setup.saved_plan, recorder.clone()),
            stops: Stops::new(launcher.clone()),
            setup,
            outbox,
            launcher,
            recorder,
            engine_has_ended: Cell::new(false),
            plan_seats: RefCell::default(),
            engine_has_called: Cell::new(false),
            has_held_engine: Cell::new(false),
            gate_is_open: watch::Sender::new(false),
        }
    }

    /// For each new connection of the run's engine.
    pub fn seat_taken(&self, seat: &Rc<Seat>) {
        if !self.creates.is_applying() {
            self.plan_seats.borrow_mut().push(seat.clone());
        }
        self.retire_if_the_plan_is_over();
    }

    pub fn retire_if_the_plan_is_over(&self) {
        if self.creates.is_applying() {
            for seat in self.plan_seats.take() {
                seat.retire();
            }
        }
    }

    /// The plan of a destroy walks the graph twice, and prints nothing in between. But each walk starts by checking
    /// the same settings again, on a new connection. In any other plan, that is a second block with equal settings.
    pub fn retire_forerunner_of(&self, newer: &Seat) {
        if !self.setup.destroys {
            return;
        }
        for seat in self.plan_seats.borrow().iter() {
            if seat.is_forerunner_of(newer) && seat.retire() {
                return;
            }
        }
    }

    /// The engine calls no provider before it has its lock, so the supervisor can start its work now.
    pub async fn before_any_call(&self) {
        if !self.engine_has_called.replace(true) {
            self.outbox.send(FromRelay::EngineCalled);
        }
        // With no plan phase to wait in, the engine could next change a built-in resource and write its state.
        if self.setup.saved_plan {
            self.wait_at_gate().await;
        }
    }

    /// A stop ends the wait, so that a backend which hangs cannot keep the engine from leaving.
    pub async fn wait_at_gate(&self) {
        if *self.gate_is_open.borrow() || self.stops.has_reached(Stopping::Asked) {
            return;
        }
        if !self.has_held_engine.replace(true) {
            self.outbox.send(FromRelay::Holding);
        }
        let mut gate_is_open = self.gate_is_open.subscribe();
        if self.stops.unless(Stopping::Asked, gate_is_open.wait_for(|open| *open)).await.is_none() {
            self.outbox.send(FromRelay::NoLongerHolding);
        }
    }

    /// Call it when the engine has ended.
    pub fn read_last_output(&self) {
        self.creates.read_output();
        if self.creates.printed_a_providers_change.get() && !self.engine_has_called.get() {
            self.recorder.close();
            self.outbox.send(FromRelay::Bypassed);
        }
    }

    /// Without the starting state, the journal is of no use.
    pub fn open_gate(&self, start: Option<StartingState>) {
        if self.gate_is_open.send_replace(true) {
            return;
        }
        match start {
            Some(StartingState { state, engine_version, opentofu }) => {
                self.recorder.append(Record::Start(Start { state: state.into(), engine_version, opentofu }));
            }
            None => drop(self.recorder.close()),
        }
    }
}

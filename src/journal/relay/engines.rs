//! Accepts connections, and tells the run's own engine from any other that has inherited the variable.

use super::{
    calls::Connection,
    grpc,
    inheritance::Inheritance,
    peer::{self, Surroundings},
    pool::{Pool, Seat},
    provider::Provider,
    state::Relay,
};
use crate::{
    engine::errors::RELAY_REFUSES_ENGINE,
    rundir::RunFile,
    sys::{files, process},
};
use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    io,
    rc::{Rc, Weak},
    time::Duration,
};
use tokio::{
    net::{UnixListener, UnixStream},
    task, time,
};

pub struct Engines {
    relay: Rc<Relay>,
    own_surroundings: Surroundings,
    /// One process of each provider, started to learn its protocol. The run's engine can go on with them.
    first_processes: RefCell<Vec<Rc<Provider>>>,
    /// The run's engine is kept between its connections. Any other lasts as long as they do.
    runs_own: RefCell<Option<Rc<Engine>>>,
    by_pid: RefCell<HashMap<Option<i32>, Weak<Engine>>>,
}

struct Engine {
    /// In the order of the setup's providers.
    pools: Vec<Rc<Pool>>,
    journalled: bool,
    connections_open: Cell<usize>,
}

impl Engines {
    pub fn new(relay: Rc<Relay>, own_surroundings: Surroundings, first_processes: Vec<Rc<Provider>>) -> Self {
        Self {
            relay,
            own_surroundings,
            first_processes: RefCell::new(first_processes),
            runs_own: RefCell::default(),
            by_pid: RefCell::default(),
        }
    }

    pub fn runs_own_is_connected(&self) -> bool {
        self.runs_own.borrow().as_ref().is_some_and(|engine| engine.connections_open.get() > 0)
    }

    /// `index` is the provider's place in the setup.
    pub async fn listen(self: Rc<Self>, listener: UnixListener, index: usize) {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => drop(task::spawn_local(self.clone().serve(socket, index))),
                // Out of descriptors, most likely. The connection waits in the queue meanwhile.
                Err(_) => time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn serve(self: Rc<Self>, socket: UnixStream, index: usize) {
        let pid = socket.peer_cred().ok().and_then(|credentials| credentials.pid());
        // Before each real connection, the engine opens one that it closes at once.
        let Ok(mut calls) = grpc::accept(socket).await else { return };
        let engine = match self.engine(pid) {
            Ok(engine) => engine,
            Err(error) => {
                let why = format!("{RELAY_REFUSES_ENGINE} ({error}). Run it with --no-journal");
                while let Some(Ok((_, responder))) = calls.accept().await {
                    grpc::Reply::without_message(grpc::Status::FailedPrecondition, &why).deliver(responder);
                }
                return;
            }
        };
        // A run with one process at a time keeps that one: it is no larger than the bare engine's was.
        if self.relay.setup.several_configurations {
            engine.pools.iter().for_each(|pool| pool.retire_if_swollen());
        }
        let connection = Rc::new(Connection {
            relay: self.relay.clone(),
            seat: Rc::new(Seat::new(engine.pools[index].clone())),
            journalled: engine.journalled,
        });
        if engine.journalled {
            self.relay.creates.wait_for_a_late_summary().await;
            self.relay.seat_taken(&connection.seat);
        }
        engine.connections_open.set(engine.connections_open.get() + 1);
        while let Some(Ok((request, responder))) = calls.accept().await {
            task::spawn_local(connection.clone().handle(request, responder));
        }
        engine.connections_open.set(engine.connections_open.get() - 1);
    }

    /// An error means that its providers could work in another account than it would have them, or with other rights.
    fn surroundings_of(&self, pid: Option<i32>) -> io::Result<Surroundings> {
        let is_wrapped = self.relay.setup.wrapped;
        let Some(pid) = pid.filter(|_| peer::can_be_read()) else {
            if is_wrapped || self.runs_own.borrow().is_some() {
                return Err(io::Error::other("its environment cannot be read"));
            }
            return Ok(self.own_surroundings.clone());
        };
        // The wrapper has passed a rehearsal, but it may treat this engine differently.
        if is_wrapped
            && let Some(what) = Inheritance::of(pid).difference_from(&Inheritance::of(process::id()))
        {
            return Err(io::Error::other(format!("a wrapper has changed its {what}")));
        }
        Surroundings::of_process(pid)
    }

    fn engine(&self, pid: Option<i32>) -> io::Result<Rc<Engine>> {
        if let Some(known) = self.by_pid.borrow().get(&pid).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let setup = &self.relay.setup;
        let mut surroundings = self.surroundings_of(pid)?;
        if setup.at_terminal {
            surroundings.foreground = pid.and_then(peer::group_of);
        }
        // The run's engine needs its providers' schemas before it can run any provisioner.
        let is_here = surroundings.directory == self.own_surroundings.directory;
        let may_run = |command: &str| pid.is_none_or(|pid| peer::may_apply(pid, command));
        let journalled = self.runs_own.borrow().is_none() && is_here && may_run(&setup.command);

        // Its changes would be in the run's output and not in the journal, which must not pass for whole then.
        // An engine that a provisioner starts elsewhere has its own state, and its output is quoted.
        let is_a_provisioners = self.runs_own_is_connected() && !is_here;
        if !journalled && (may_run("apply") || may_run("destroy")) && !is_a_provisioners {
            let why = "the command has started another engine that makes changes";
            self.relay.recorder.give_up(why.to_owned());
        }

        let mut reusable = if journalled { self.first_processes.take() } else { Vec::new() };
        if surroundings != self.own_surroundings {
            reusable.clear();
        }
        let mut reusable = reusable.into_iter();
        let pools = setup.providers.iter().map(|installed| {
            let launcher = self.relay.launcher.clone();
            Rc::new(Pool::new(installed.clone(), launcher, surroundings.clone(), reusable.next()))
        });
        let engine = Rc::new(Engine { pools: pools.collect(), journalled, connections_open: Cell::new(0) });
        self.by_pid.borrow_mut().insert(pid, Rc::downgrade(&engine));
        if journalled {
            self.runs_own.replace(Some(engine.clone()));
            let stdout = pid.and_then(|pid| files::identity(&process::proc_file(pid, "fd/1")));
            if stdout.is_some() && stdout == files::identity(&setup.path(RunFile::Output)) {
                self.relay.creates.engine_writes_straight_to_the_file();
            }
        }
        Ok(engine)
    }
}

//! The relay's process, from its start to its end.

use super::{
    control::{FromRelay, Installed, Setup, ToRelay},
    engines::Engines,
    outbox::Outbox,
    peer::Surroundings,
    provider::Provider,
    recorder::Recorder,
    sockets,
    state::Relay,
    store_gate::StoreGate,
};
use crate::{
    engine::family::{HOLD_STOPS, PASS_STOPS_ON, ProcessQuery},
    exit,
    process::wire,
    sys::{
        process_table::MARK,
        signals::{self, Signal},
    },
};
use futures_util::future;
use serde_json::json;
use std::{
    env, fs, io,
    os::{fd::AsFd, unix::net::UnixStream},
    rc::Rc,
    thread,
    time::Duration,
};
use tokio::{net::UnixListener, runtime, sync::mpsc, task, time};

/// How often the engine's output is read when no call makes that necessary.
const LOOK_AT_OUTPUT: Duration = Duration::from_millis(100);

enum Input {
    /// `None` when the supervisor has gone.
    Supervisor(Option<ToRelay>),
    Signal(Signal),
}

type Inputs = mpsc::UnboundedReceiver<Input>;

/// Its stdout is the socket to the supervisor.
pub fn main() -> u8 {
    // Some CI systems signal every process of a job. The engine needs the relay in order to stop well.
    signals::block_all();
    run().map_or(exit::REFUSED, |()| 0)
}

fn run() -> io::Result<()> {
    let socket = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut messages = wire::messages(socket.try_clone()?);
    let Some(ToRelay::Setup(setup)) = messages.next() else { return Err(io::ErrorKind::InvalidInput.into()) };
    let (outbox, writer) = Outbox::start(socket);

    let (from_supervisor, inputs) = mpsc::unbounded_channel();
    let from_signals = from_supervisor.clone();
    // The answers end when the supervisor has gone, which refuses every change that needs the store.
    let (store_answers, incoming) = mpsc::unbounded_channel();
    let store_gate = setup.write_ahead.then(|| StoreGate::new(outbox.clone(), incoming));
    wire::listen(messages, move |message| match message {
        Some(ToRelay::Stored(answer)) => _ = store_answers.send(answer),
        other => _ = from_supervisor.send(Input::Supervisor(other)),
    });
    thread::spawn(move || {
        while let Some(signal) = signals::wait_for(&[HOLD_STOPS, PASS_STOPS_ON]) {
            let _ = from_signals.send(Input::Signal(signal));
        }
    });

    let directory = setup.sockets.clone();
    let _in_use = sockets::keep_in_use(&directory)?;
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let tasks = task::LocalSet::new();
    if let Err(error) = tasks.block_on(&runtime, serve(setup, outbox.clone(), store_gate, inputs)) {
        outbox.send(FromRelay::Started(Err(error.to_string())));
    }
    // What the tasks still hold would want a runtime in order to be dropped, and the process ends anyway.
    std::mem::forget(tasks);
    let _ = fs::remove_dir_all(directory);
    outbox.send(FromRelay::Done);
    outbox.close(writer);
    Ok(())
}

/// Fails only before the engine has been started.
async fn serve(
    setup: Setup,
    outbox: Outbox,
    store_gate: Option<StoreGate>,
    inputs: Inputs,
) -> io::Result<()> {
    let recorder = Recorder::create(&setup, outbox.clone(), store_gate)
        .map_err(|error| io::Error::other(format!("it cannot be written: {error}")))?;
    let relay = Rc::new(Relay::new(setup, outbox, Rc::new(recorder)));

    let listening = listen(&relay).await;
    if let Ok(engines) = &listening {
        let for_stops = relay.clone();
        task::spawn_local(async move { for_stops.stops.pass_on_when_no_ladder_runs().await });
        follow_the_run(&relay, engines, inputs).await;
        relay.read_last_output();
    }
    relay.launcher.shut_all_down().await;
    listening.map(drop)
}

/// Starts one process of each provider. That proves that the relay can talk to it, and gives the protocol that
/// the engine must be told beforehand.
async fn listen(relay: &Rc<Relay>) -> io::Result<Rc<Engines>> {
    let surroundings = Surroundings::own()?;
    let start = async |installed: &Installed| -> io::Result<Rc<Provider>> {
        let started = relay.launcher.start(installed, &surroundings).await;
        started.map_err(|error| io::Error::other(format!("{} cannot be started: {error}", installed.source)))
    };
    let started = future::join_all(relay.setup.providers.iter().map(start)).await;
    let processes = started.into_iter().collect::<io::Result<Vec<_>>>()?;
    let protocols: Vec<u32> = processes.iter().map(|provider| provider.protocol).collect();
    let engines = Rc::new(Engines::new(relay.clone(), surroundings, processes));

    let mut reattach = serde_json::Map::new();
    for (index, installed) in relay.setup.providers.iter().enumerate() {
        let path = relay.setup.sockets.join(index.to_string());
        task::spawn_local(engines.clone().listen(UnixListener::bind(&path)?, index));
        // Without `Test`, the engine would kill this process when it has finished with the provider.
        let entry = json!({
            "Protocol": "grpc",
            "ProtocolVersion": protocols[index],
            "Pid": std::process::id(),
            "Test": true,
            "Addr": {"Network": "unix", "String": path.to_string_lossy()},
        });
        reattach.insert(installed.source.clone(), entry);
    }
    relay.outbox.send(FromRelay::Started(Ok(serde_json::Value::from(reattach).to_string())));
    Ok(engines)
}

/// Returns when the engine has ended and every change in flight has been answered.
async fn follow_the_run(relay: &Relay, engines: &Engines, mut inputs: Inputs) {
    let mut supervisor_has_gone = false;
    let mut ticks = time::interval(LOOK_AT_OUTPUT);
    ticks.set_missed_tick_behavior(time::MissedTickBehavior::Delay);
    loop {
        let input = tokio::select! {
            Some(input) = inputs.recv() => input,
            () = relay.stops.all_changes_answered(), if relay.engine_has_ended.get() => return,
            _ = ticks.tick() => {
                relay.creates.read_output();
                relay.retire_if_the_plan_is_over();
                let must_look_itself = supervisor_has_gone && !relay.engine_has_ended.get();
                if must_look_itself && !engines.runs_own_is_connected() && !engine_is_running(&relay.setup) {
                    relay.engine_has_ended.set(true);
                }
                continue;
            }
        };
        match input {
            Input::Supervisor(Some(ToRelay::Proceed(start))) => relay.open_gate(start),
            Input::Supervisor(Some(ToRelay::Finish)) => relay.engine_has_ended.set(true),
            Input::Supervisor(Some(ToRelay::Setup(_) | ToRelay::Stored(_))) => {}
            Input::Supervisor(None) => {
                supervisor_has_gone = true;
                relay.open_gate(None);
                relay.stops.set_ladder_runs(false);
            }
            Input::Signal(HOLD_STOPS) => relay.stops.set_ladder_runs(true),
            Input::Signal(_) => relay.stops.pass_on(),
        }
    }
}

fn engine_is_running(setup: &Setup) -> bool {
    let mark = env::var(MARK).unwrap_or_default();
    let query = ProcessQuery { command: Some(setup.command.clone()), ..ProcessQuery::marked(mark) };
    !query.engines(&query.find()).is_empty()
}

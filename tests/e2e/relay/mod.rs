//! The relay, between the engine and its providers. `journal/` tests what is recovered from it.

mod accounts;
mod addresses;
mod gate;
mod gitlab;
mod inheritance;
mod mishaps;
mod nested;
mod no_journal;
mod passing_on;
mod processes;
mod stops;

use std::fs;

use crate::support::*;

const APPLY: &str = "apply -auto-approve";

/// The relay is the tfbelay process that has started the providers.
#[track_caller]
fn relay_of(job: &Job) -> Process {
    let (providers, others): (Vec<_>, Vec<_>) =
        job.processes().into_iter().partition(|process| process.is_provider);
    let is_relay =
        |process: &Process| process.name == "tfbelay" && providers.iter().any(|it| it.parent == process.pid);
    others.into_iter().find(is_relay).expect("no relay is running")
}

/// Kills the entry process and the supervisor at one instant, and leaves the relay and the engine.
fn kill_supervisor(job: &mut Job) {
    let relay = relay_of(job).pid;
    let mut victims = job.processes();
    victims.retain(|process| process.name == "tfbelay" && process.pid != relay);
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        victims.iter().for_each(|process| process.signal(signal));
    }
    job.wait();
}

fn providers_running(job: &Job) -> usize {
    job.processes().iter().filter(|process| process.is_provider).count()
}

/// A resource that gives the journal a second name, so that [`kept_journal`] can read it after a clean run.
fn keep_journal() -> String {
    blocks::script("keep_journal", r#"ln "$XDG_STATE_HOME"/tfbelay/*/journal ../journal"#)
}

#[track_caller]
fn kept_journal(project: &Project) -> String {
    String::from_utf8_lossy(&fs::read(project.outside("journal")).expect("the run had no journal"))
        .into_owned()
}

/// Writes `main.tf` and runs `init`, with the providers of one more directory in `.cache/tools`.
fn configure_with(project: &Project, providers: &str, blocks: &[&str]) {
    project.write("main.tf", blocks.join("\n") + "\n");
    let plugins = cached(&format!("tools/{providers}/plugins"));
    let more = shell_words::quote(plugins.to_str().unwrap());
    project.bare(&format!("{} -plugin-dir={more}", project.init_args())).run().expect_code(0);
    project.remove_provider_checksums();
}

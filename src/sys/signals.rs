//! Sending, blocking and inspecting signals.

pub use nix::sys::signal::Signal;
use nix::{
    libc,
    sys::signal::{self, SigHandler, SigSet},
    unistd::Pid,
};
use std::{mem::MaybeUninit, ptr};

/// Whether this process inherited the signal as ignored, as under `nohup` or `cmd &`.
pub fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills `action`, for which zeroes are valid too.
    unsafe {
        libc::sigaction(signal as i32, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

pub fn ignore(signal: Signal) {
    // SAFETY: no handler is installed.
    let _ = unsafe { signal::signal(signal, SigHandler::SigIgn) };
}

pub fn restore_default(signal: Signal) {
    // SAFETY: no handler is installed.
    let _ = unsafe { signal::signal(signal, SigHandler::SigDfl) };
}

/// Holds signals back until [`unblock_all`], so that none arrives before its handler exists.
pub fn block_all() {
    let _ = SigSet::all().thread_block();
}

pub fn unblock_all() {
    let _ = SigSet::empty().thread_set_mask();
}

/// Takes the next of these signals, which every thread must have blocked.
pub fn wait_for(signals: &[Signal]) -> Option<Signal> {
    signals.iter().copied().collect::<SigSet>().wait().ok()
}

/// Signals one process. Ids below 2 would mean a group, everyone or init, and are dropped.
pub fn send(pid: i32, signal: Signal) {
    if pid > 1 {
        let _ = signal::kill(Pid::from_raw(pid), signal);
    }
}

pub fn send_to_group(group: i32, signal: Signal) {
    if group > 1 {
        let _ = signal::killpg(Pid::from_raw(group), signal);
    }
}

pub fn suspend_self() {
    let _ = signal::raise(Signal::SIGSTOP);
}

/// Ends this process by the signal's default action.
pub fn die_of(signal: Signal) {
    restore_default(signal);
    let _ = signal::raise(signal);
}

pub fn name(signal: i32) -> String {
    Signal::try_from(signal).map_or_else(|_| format!("signal {signal}"), |known| known.as_str().to_owned())
}

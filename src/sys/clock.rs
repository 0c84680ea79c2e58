//! A clock for leases.

use nix::time::ClockId;
use std::time::Duration;

/// The time since some fixed moment. Nobody can set it, and unlike `Instant` it goes on while the
/// machine is suspended, as the clocks of other machines do.
pub fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::CLOCK_MONOTONIC;

    clock.now().expect("every supported system has this clock").into()
}

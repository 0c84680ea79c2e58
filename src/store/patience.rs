//! How long tfbelay waits for a store that fails or hangs.

use super::error::Error;
use crate::sys::flag::Flag;
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// The engines' own retries last about this long. Only a run whose engine is at work waits longer.
pub const LONGEST_OUTAGE: Duration = Duration::from_secs(30);
/// After a stop request, a store that has been in trouble for this long is not waited for.
pub const AFTER_A_STOP: Duration = Duration::from_secs(3);

const BETWEEN_TRIES: Duration = Duration::from_millis(500);
const LOOK_FOR_A_STOP: Duration = Duration::from_millis(50);

pub async fn through_an_outage<T, Requests>(requests: impl Fn() -> Requests) -> Result<T, Error>
where
    Requests: Future<Output = Result<T, Error>>,
{
    let began = Instant::now();
    loop {
        match requests().await {
            Err(error) if error.is_transient() && began.elapsed() < LONGEST_OUTAGE => {}
            result => return result,
        }
        sleep(BETWEEN_TRIES).await;
    }
}

pub async fn unless_stopped<T>(
    halt: &Flag,
    requests: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let stopped = async {
        sleep(AFTER_A_STOP).await;
        while !halt.is_raised() {
            sleep(LOOK_FOR_A_STOP).await;
        }
    };
    tokio::select! {
        result = requests => result,
        () = stopped => Err(Error::Silent),
    }
}

//! With a store, makes each change wait until the supervisor says that its intent is stored.

use super::{control::FromRelay, outbox::Outbox};
use std::cell::Cell;
use tokio::sync::{Mutex, mpsc};

const SUPERVISOR_GONE: &str = "its supervisor has gone, so the change could not be stored first";

/// An error says why changes are refused.
pub type Stored = Result<(), String>;

pub struct StoreGate {
    outbox: Outbox,
    /// Whoever holds the lock is the one who may ask.
    answers: Mutex<Answers>,
    requests_made: Cell<u64>,
}

struct Answers {
    /// Ends when the supervisor has gone.
    incoming: mpsc::UnboundedReceiver<Stored>,
    latest: Stored,
}

impl StoreGate {
    pub fn new(outbox: Outbox, incoming: mpsc::UnboundedReceiver<Stored>) -> Self {
        let answers = Mutex::new(Answers { incoming, latest: Ok(()) });
        Self { outbox, answers, requests_made: Cell::new(0) }
    }

    /// Call it right after appending an intent.
    pub async fn wait_until_stored(&self) -> Stored {
        let made_before_this_intent = self.requests_made.get();
        let mut answers = self.answers.lock().await;
        // A request that another change has made meanwhile covers this one too.
        if self.requests_made.get() == made_before_this_intent {
            self.requests_made.set(made_before_this_intent + 1);
            self.outbox.send(FromRelay::Store);
            answers.latest = answers.incoming.recv().await.unwrap_or_else(|| Err(SUPERVISOR_GONE.to_owned()));
        }
        answers.latest.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::wire;
    use std::os::unix::net::UnixStream;

    /// Returns what three changes that wait together are told, and how often the supervisor was asked.
    async fn three_changes(answers: Vec<Result<(), String>>) -> ([bool; 3], usize) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let (outbox, writer) = Outbox::start(ours);
        let (supervisor, incoming) = mpsc::unbounded_channel();
        let gate = StoreGate::new(outbox.clone(), incoming);
        let answer = async move {
            tokio::task::yield_now().await;
            answers.into_iter().for_each(|answer| supervisor.send(answer).unwrap());
        };
        let (first, second, third, ()) = tokio::join!(
            biased;
            gate.wait_until_stored(),
            gate.wait_until_stored(),
            gate.wait_until_stored(),
            answer
        );
        outbox.close(writer);
        let asked = wire::messages(theirs).filter(|message| matches!(message, FromRelay::Store));
        ([first, second, third].map(|result| result.is_ok()), asked.count())
    }

    #[tokio::test]
    async fn changes_that_wait_together_share_one_request_and_its_answer() {
        assert_eq!(three_changes(vec![Ok(()), Ok(())]).await, ([true; 3], 2));
        assert_eq!(three_changes(vec![Ok(()), Err("down".into())]).await, ([true, false, false], 2));
    }

    #[tokio::test]
    async fn nothing_passes_once_the_supervisor_has_gone() {
        assert_eq!(three_changes(Vec::new()).await.0, [false; 3]);
    }
}

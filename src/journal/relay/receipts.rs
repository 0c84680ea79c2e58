//! Reads receipts from the log of one provider process, and journals them. `journal/receipts/` has the rules.

use super::recorder::Recorder;
use crate::journal::{
    Request,
    receipts::{self, LogLine, Matcher},
};
use std::{cell::RefCell, rc::Rc, time::Duration};
use tokio::{
    sync::{Semaphore, SemaphorePermit, mpsc},
    task, time,
};

/// A provider logs its first line for a call within milliseconds, unless its log has changed or is turned off.
const FIRST_LINE_WITHIN: Duration = Duration::from_secs(10);

pub struct ReceiptReader {
    matcher: RefCell<Matcher>,
    /// Has one permit, which a call holds until its first line shows. Closed once the log cannot be followed,
    /// and from then on no call waits and none gets a receipt.
    turns: Semaphore,
}

impl ReceiptReader {
    /// The thread that reads the provider's stderr sends the lines.
    pub fn start(lines: mpsc::UnboundedReceiver<LogLine>, recorder: Rc<Recorder>) -> Rc<Self> {
        let reader = Rc::new(Self { matcher: RefCell::default(), turns: Semaphore::new(1) });
        task::spawn_local(reader.clone().listen(lines, recorder));
        reader
    }

    async fn listen(self: Rc<Self>, mut lines: mpsc::UnboundedReceiver<LogLine>, recorder: Rc<Recorder>) {
        while let Some(line) = lines.recv().await {
            let heard = self.matcher.borrow_mut().hear(line);
            if heard.is_unexpected {
                self.turns.close();
            }
            if heard.is_first_line {
                self.turns.add_permits(1);
            }
            if let Some(receipt) = heard.receipt {
                recorder.clone().receipt(receipt);
            }
        }
        self.turns.close();
    }

    /// The right to send the next call. `None` if this call can get no receipt, and so need not wait.
    pub async fn wait_for_turn(&self, type_name: &str) -> Option<SemaphorePermit<'_>> {
        receipts::row_of(type_name)?;
        self.turns.acquire().await.ok()
    }

    /// Call it right before the call goes to the provider.
    pub fn call_is_sent(self: Rc<Self>, turn: SemaphorePermit, number: u64, request: Request) {
        turn.forget();
        self.matcher.borrow_mut().call_sent(number, request);
        task::spawn_local(async move {
            time::sleep(FIRST_LINE_WITHIN).await;
            if self.matcher.borrow_mut().give_up_on(number) {
                self.turns.close();
            }
        });
    }
}

//! Reads receipts from the log of one provider process, and journals them. `journal/receipts/` has the rules.

use crate::journal::{
    Receipt, Request,
    receipts::{self, LogLine, Matcher},
};
use std::{cell::RefCell, rc::Rc, sync::Arc, time::Duration};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task, time,
};

/// A provider logs its first line for a call within milliseconds, unless its log has changed or is turned off.
const FIRST_LINE_WITHIN: Duration = Duration::from_secs(10);

type OnReceipt = Box<dyn Fn(Receipt)>;

pub struct ReceiptReader {
    matcher: RefCell<Matcher>,
    /// Has one permit, which a call holds until its first line shows. Closed once the log cannot be followed,
    /// and from then on no call waits and none gets a receipt.
    turns: Arc<Semaphore>,
    on_receipt: RefCell<Option<OnReceipt>>,
}

/// The right to send the next call of a type that has a row.
pub struct Turn {
    reader: Rc<ReceiptReader>,
    permit: OwnedSemaphorePermit,
}

impl ReceiptReader {
    /// The thread that reads the provider's stderr sends the lines.
    pub fn start(mut lines: mpsc::UnboundedReceiver<LogLine>) -> Rc<Self> {
        let reader = Rc::new(Self {
            matcher: RefCell::default(),
            turns: Semaphore::new(1).into(),
            on_receipt: RefCell::default(),
        });
        let listener = reader.clone();
        task::spawn_local(async move {
            while let Some(line) = lines.recv().await {
                listener.hear(line);
            }
            listener.turns.close();
        });
        reader
    }

    /// `None` if this call can get no receipt, and so need not wait.
    pub async fn wait_for_turn(self: &Rc<Self>, type_name: &str) -> Option<Turn> {
        receipts::row_of(type_name)?;
        let permit = self.turns.clone().acquire_owned().await.ok()?;
        Some(Turn { reader: self.clone(), permit })
    }

    fn hear(&self, line: LogLine) {
        let heard = self.matcher.borrow_mut().hear(line);
        if heard.is_unexpected {
            self.turns.close();
        }
        if heard.is_first_line {
            self.turns.add_permits(1);
        }
        if let (Some(receipt), Some(on_receipt)) = (heard.receipt, &*self.on_receipt.borrow()) {
            on_receipt(receipt);
        }
    }
}

impl Turn {
    /// Call it right before the call goes to the provider.
    pub fn call_is_sent(self, number: u64, request: Request, on_receipt: impl Fn(Receipt) + 'static) {
        let Self { reader, permit } = self;
        permit.forget();
        reader.on_receipt.replace(Some(Box::new(on_receipt)));
        reader.matcher.borrow_mut().call_sent(number, request);
        task::spawn_local(async move {
            time::sleep(FIRST_LINE_WITHIN).await;
            if reader.matcher.borrow_mut().give_up_on(number) {
                reader.turns.close();
            }
        });
    }
}

//! A flag that one thread raises and others sleep on.

use parking_lot::{Condvar, Mutex};
use std::{sync::Arc, time::Duration};

#[derive(Clone, Default)]
pub struct Flag(Arc<(Mutex<bool>, Condvar)>);

impl Flag {
    pub fn raise(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_all();
    }

    pub fn is_raised(&self) -> bool {
        *self.0.0.lock()
    }

    /// Sleeps until the flag is raised, at most for `limit`. Returns whether it is raised.
    pub fn wait(&self, limit: Duration) -> bool {
        let mut raised = self.0.0.lock();
        self.0.1.wait_while_for(&mut raised, |raised| !*raised, limit);
        *raised
    }
}

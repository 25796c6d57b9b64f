//! Matching replies to the calls that wait for them.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::oneshot;

use crate::base::locked;

pub struct Calls<T> {
    next: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<T>>>,
}

/// Forgotten when dropped.
pub struct Pending<'a, T> {
    pub id: u64,
    calls: &'a Calls<T>,
    reply: oneshot::Receiver<T>,
}

impl<T> Default for Calls<T> {
    fn default() -> Self {
        Self { next: AtomicU64::default(), waiting: Mutex::default() }
    }
}

impl<T> Calls<T> {
    pub fn begin(&self) -> Pending<'_, T> {
        let (id, (sender, reply)) = (self.next.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        locked(&self.waiting).insert(id, sender);
        Pending { id, calls: self, reply }
    }

    /// A reply that nobody waits for is dropped.
    pub fn answer(&self, id: u64, reply: T) {
        if let Some(sender) = locked(&self.waiting).remove(&id) {
            let _ = sender.send(reply);
        }
    }
}

impl<T> Pending<'_, T> {
    pub async fn reply(&mut self) -> Option<T> {
        (&mut self.reply).await.ok()
    }
}

impl<T> Drop for Pending<'_, T> {
    fn drop(&mut self) {
        locked(&self.calls.waiting).remove(&self.id);
    }
}

//! Follow-up messages wait here and not in Pi's own queue, which Escape and `/new` empty.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delivery {
    Queued,
    /// Handed to Pi.
    Submitted,
    /// Seen in Pi's conversation.
    Delivered,
}

#[derive(Serialize)]
pub struct FollowUp {
    id: String,
    text: String,
}

#[derive(Default)]
pub struct Outbox {
    queue: Vec<FollowUp>,
    states: HashMap<String, Delivery>,
}

impl Outbox {
    pub fn push(&mut self, id: &str, text: String) {
        if !self.states.contains_key(id) {
            self.states.insert(id.into(), Delivery::Queued);
            self.queue.push(FollowUp { id: id.into(), text });
        }
    }

    pub fn withdraw(&mut self, id: &str) -> bool {
        self.queue.retain(|message| message.id != id);
        self.state(id) == Some(Delivery::Queued) && self.states.remove(id).is_some()
    }

    pub fn take(&mut self) -> Vec<FollowUp> {
        self.states.extend(self.queue.iter().map(|message| (message.id.clone(), Delivery::Submitted)));
        std::mem::take(&mut self.queue)
    }

    /// Records a receipt, and says whether one was due.
    pub fn acknowledge(&mut self, id: &str) -> bool {
        let due = self.states.get_mut(id).filter(|state| **state == Delivery::Submitted);
        due.map(|state| *state = Delivery::Delivered).is_some()
    }

    pub fn state(&self, id: &str) -> Option<Delivery> {
        self.states.get(id).copied()
    }

    pub fn has_queued(&self) -> bool {
        !self.queue.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_leaves_once_or_is_withdrawn() {
        let mut outbox = Outbox::default();
        for id in ["a", "b", "a"] {
            outbox.push(id, String::new());
        }
        assert!(!outbox.acknowledge("a"), "a receipt for what has not left");
        assert!(outbox.withdraw("b"));
        assert_eq!(outbox.take().len(), 1);
        assert!(!outbox.withdraw("a"));
        assert!(outbox.acknowledge("a") && !outbox.acknowledge("a"));
        outbox.push("a", String::new());
        assert!(!outbox.has_queued());
        assert_eq!((outbox.state("a"), outbox.state("b")), (Some(Delivery::Delivered), None));
    }
}

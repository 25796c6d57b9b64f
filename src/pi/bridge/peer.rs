//! Speaking to one running Pi.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{Mutex, mpsc, watch};

use super::outbox::{Delivery, Outbox};
use super::protocol::{Record, Screen, ToPi};
use crate::base::{Context, Error, Result, text};
use crate::pi::calls::Calls;
use crate::pi::records;
use crate::pi::route::{Route, Selection};

const WIDGET_LINES: usize = 100;
/// Records that may wait for a Pi that is not reading.
const BACKLOG: usize = 256;

/// Usable at any time: before Pi is up, and after it has gone.
#[derive(Clone)]
pub struct Peer(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub outgoing: mpsc::Sender<Record<ToPi>>,
    pub calls: Calls<Result<Value, String>>,
    pub screen: watch::Sender<Screen>,
    pub outbox: watch::Sender<Outbox>,
    stop: watch::Sender<Option<Error>>,
    /// Pi shows one dialog at a time.
    dialog: Mutex<()>,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Info,
    Warning,
    Error,
}

/// A stretch of Pi's committed, compaction-aware conversation.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct History {
    /// Oldest first.
    pub messages: Vec<Message>,
    /// The number of messages in the whole conversation.
    pub total: usize,
    /// The number of turns that begin before this stretch.
    pub earlier_turns: usize,
    pub busy: bool,
}

/// A message without its reasoning, and with a marker for each image.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: String,
    pub starts_turn: bool,
    pub text: String,
}

impl Peer {
    pub(super) fn new() -> (Self, mpsc::Receiver<Record<ToPi>>) {
        let (outgoing, receiver) = mpsc::channel(BACKLOG);
        let shared = Shared {
            outgoing,
            calls: Calls::default(),
            screen: watch::Sender::default(),
            outbox: watch::Sender::default(),
            stop: watch::Sender::default(),
            dialog: Mutex::default(),
        };
        (Self(Arc::new(shared)), receiver)
    }

    /// Sets or clears a part of the status line.
    pub fn status(&self, key: &str, text: Option<&str>) {
        let text = text.map(text::one_line);
        self.0.screen.send_if_modified(|screen| screen.status.insert(key.into(), text.clone()) != Some(text));
    }

    /// Replaces the lines above the editor.
    pub fn widget(&self, lines: Vec<String>) {
        let lines: Vec<_> = lines.iter().take(WIDGET_LINES).map(|line| text::one_line(line)).collect();
        self.0
            .screen
            .send_if_modified(|screen| std::mem::replace(&mut screen.widget, lines) != screen.widget);
    }

    pub fn notify(&self, level: Level, text: &str) {
        let call = ToPi::Notify { level, text: text::printable(text) };
        let _ = self.0.outgoing.try_send(Record::Call { id: None, call });
    }

    /// Asks the user, for as long as that takes. Dropping the future dismisses the question.
    pub async fn confirm(&self, title: &str, text: &str) -> Result<bool> {
        let _turn = self.0.dialog.lock().await;
        self.ask(ToPi::Confirm { title: text::one_line(title), text: text::printable(text) }).await
    }

    /// Wakes Pi with `text`: at once if it is idle, or else when its run would end.
    /// A repeated `id` is ignored. The session file records `id` in the message's `details`.
    pub fn follow_up(&self, id: &str, text: String) {
        self.0.outbox.send_modify(|outbox| outbox.push(id, text::printable(&text)));
    }

    /// Takes a follow-up back, and says whether that was in time.
    pub fn withdraw(&self, id: &str) -> bool {
        self.0.outbox.send_if_modified(|outbox| outbox.withdraw(id))
    }

    pub fn delivery(&self, id: &str) -> Option<Delivery> {
        self.0.outbox.borrow().state(id)
    }

    /// Up to `limit` messages in about `bytes`, ending `skip` before the newest.
    pub async fn history(&self, skip: usize, limit: usize, bytes: usize) -> Result<History> {
        self.ask(ToPi::History { skip, limit, bytes: bytes.min(records::LIMIT / 4 * 3) }).await
    }

    /// Resolves once Pi has gone, or has failed to start.
    pub async fn gone(&self) {
        self.0.outgoing.closed().await;
    }

    /// Has Pi abandon its run and exit in good order. Whoever waits for it gets `error`.
    pub fn fail(&self, error: Error) {
        self.0.stop.send_modify(|stop| _ = stop.get_or_insert(error));
    }

    /// Holds the first reason given for stopping Pi.
    pub(in crate::pi) fn stop_requests(&self) -> watch::Receiver<Option<Error>> {
        self.0.stop.subscribe()
    }

    pub(in crate::pi) async fn selection(&self) -> Result<Selection> {
        self.ask(ToPi::Selection {}).await
    }

    /// Asks for `route`, and reads back what Pi made of it.
    pub(in crate::pi) async fn select(&self, route: &Route) -> Result<Selection> {
        self.ask(ToPi::Select(route.clone())).await
    }

    async fn ask<T: DeserializeOwned>(&self, call: ToPi) -> Result<T> {
        let gone = || Error::new("Pi has exited");
        let mut pending = self.0.calls.begin();
        let id = pending.id;
        self.0.outgoing.send(Record::Call { id: Some(id), call }).await.map_err(|_| gone())?;
        let _cancel = CancelOnDrop { peer: self, id };
        let reply = tokio::select! {
            biased;
            reply = pending.reply() => reply.ok_or_else(gone)?,
            () = self.gone() => return Err(gone()),
        };
        serde_json::from_value(reply.map_err(Error::new)?).context(|| "Pi's answer is malformed")
    }
}

/// Pi ignores this for a call that it has answered.
struct CancelOnDrop<'a> {
    peer: &'a Peer,
    id: u64,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let _ = self.peer.0.outgoing.try_send(Record::Cancel { id: self.id });
    }
}

//! The launcher's end of `bridge.mjs`, the one extension that `pis` loads into Pi.
//!
//! A [`Handler`] says what a Pi is offered and answers its calls; a [`Peer`] speaks to that Pi.
//! The extension runs inside the sandbox, so nothing that it sends is trusted.

mod outbox;
mod peer;
mod protocol;
mod serve;

use std::path::PathBuf;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use outbox::Delivery;
pub use peer::{History, Level, Message, Peer};
pub use serve::Server;

use crate::base::{Error, Result};
use crate::sandbox::RunDir;

pub const SOURCE: &str = include_str!("bridge.mjs");

pub type Reply<'a, T> = BoxFuture<'a, Result<T>>;

/// Calls run concurrently, and a call's future is dropped when Pi aborts it or exits.
pub trait Handler: Send + Sync {
    /// Asked once. Only what is offered reaches the other methods.
    fn offer(&self) -> Offer {
        Offer::default()
    }

    /// Called once, before Pi starts.
    fn launching(&self, _peer: &Peer, _run: &RunDir) -> Result<()> {
        Ok(())
    }

    /// Holds Pi back until it resolves. The bridge is the first extension, and Pi loads them in
    /// turn, so no other's code has run by then, nor any tool or command.
    fn before_load(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Text for the system prompt, asked for at the start of each run.
    fn prompt(&self) -> Option<String> {
        None
    }

    fn event(&self, _peer: &Peer, _event: &Event) {}

    /// The result for the model. An error is an error result.
    fn tool<'a>(&'a self, _peer: &'a Peer, name: &'a str, _input: Value) -> Reply<'a, String> {
        ready(Err(Error::new(format!("there is no tool `{name}`"))))
    }

    /// Runs a slash command, even while Pi is busy. The text or the error is shown to the user.
    fn command<'a>(&'a self, _peer: &'a Peer, name: &'a str, _args: &'a str) -> Reply<'a, Option<String>> {
        ready(Err(Error::new(format!("there is no command /{name}"))))
    }

    /// Holds a tool call until it resolves. An error refuses the call.
    fn before_tool<'a>(&'a self, _call: &'a ToolUse) -> Reply<'a, ()> {
        ready(Ok(()))
    }

    /// Text to put in front of the conversation, unsaved. After an error the request is not sent.
    fn before_request<'a>(
        &'a self,
        _peer: &'a Peer,
        _request: &'a ModelRequest,
    ) -> Reply<'a, Option<String>> {
        ready(Ok(None))
    }
}

/// A reply that needs no waiting.
pub fn ready<'a, T: Send + 'a>(result: Result<T>) -> Reply<'a, T> {
    Box::pin(std::future::ready(result))
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Offer {
    pub tools: Vec<Tool>,
    pub commands: Vec<Command>,
    /// Whether [`Handler::before_tool`] is called.
    pub checks_tools: bool,
    /// Whether [`Handler::before_request`] is called.
    pub checks_requests: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct Tool {
    name: String,
    description: String,
    parameters: Value,
}

impl Tool {
    /// `parameters` is a JSON Schema.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self { name: name.into(), description: description.into(), parameters }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Command {
    name: String,
    /// `None` for a command that Pi has already.
    description: Option<String>,
}

impl Command {
    pub fn new(name: impl Into<String>, description: impl Into<String>) -> Self {
        Self { name: name.into(), description: Some(description.into()) }
    }

    /// Takes the place of one of the terminal interface's own commands.
    pub fn replacing(name: impl Into<String>) -> Self {
        Self { name: name.into(), description: None }
    }
}

#[derive(Debug, Clone, Deserialize)]
pub struct ToolUse {
    pub name: String,
    /// The `path` argument: absolute and normalised, with links unresolved.
    pub path: Option<PathBuf>,
}

impl ToolUse {
    /// The name under which a user's `!command` is checked.
    pub const USER_SHELL: &str = "!";
}

#[derive(Debug, Clone, Deserialize)]
pub struct ModelRequest {
    /// Tokens.
    pub context_window: u64,
    /// Tokens.
    pub max_output: u64,
    /// The size of the system prompt and the conversation.
    pub own_bytes: u64,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// At start-up, and after `/reload`, `/new`, `/resume` and `/fork`.
    Started(Session),
    /// Before each later start, and at exit.
    Ended,
    /// The model or its thinking level.
    ModelChanged,
    /// The model finished a message.
    Replied { tokens: u64, cost: f64 },
    /// This follow-up is now in the conversation.
    Delivered { id: String },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    pub file: Option<PathBuf>,
    /// `startup`, `reload`, `new`, `resume` or `fork`.
    pub reason: String,
    pub mode: Mode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Tui,
    Rpc,
    Json,
    Print,
}

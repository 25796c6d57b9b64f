//! What crosses the channel. Either end calls, cancels its call, and replies to the other's.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Event, Level, ModelRequest, ToolUse};
use crate::pi::Route;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record<C> {
    /// A call without an `id` gets no reply.
    Call {
        id: Option<u64>,
        call: C,
    },
    Cancel {
        id: u64,
    },
    Reply {
        id: u64,
        result: Result<Value, String>,
    },
}

/// What Pi asks of the launcher.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromPi {
    Offer {},
    Prompt {},
    Event(Event),
    Tool {
        name: String,
        input: Value,
    },
    Command {
        name: String,
        args: String,
    },
    BeforeTool(ToolUse),
    BeforeRequest(ModelRequest),
    /// Takes the queued follow-ups.
    FollowUps {},
}

/// What the launcher asks of Pi.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ToPi {
    Show(Screen),
    Notify {
        level: Level,
        text: String,
    },
    Confirm {
        title: String,
        text: String,
    },
    /// Follow-ups are queued.
    Wake {},
    Selection {},
    Select(Route),
    History {
        skip: usize,
        limit: usize,
        bytes: usize,
    },
}

/// All that the launcher has on Pi's screen.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Screen {
    pub status: std::collections::BTreeMap<String, Option<String>>,
    pub widget: Vec<String>,
}

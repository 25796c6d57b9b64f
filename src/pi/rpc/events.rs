//! The few things that a controller needs from Pi's stream of records.

use serde::Deserialize;
use serde_json::Value;

use crate::base::{Error, Result, text};

const DETAIL_CHARACTERS: usize = 120;

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// A tool call began. `detail` is its path, command or pattern, on one short line.
    Tool { name: String, detail: String },
    /// The model finished a message.
    Replied { text: String },
    /// The run is over: its final text, or why it failed.
    Settled(Result<String>),
}

impl Event {
    /// The length of its text, in bytes.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Tool { name, detail } => name.len() + detail.len(),
            Self::Replied { text } | Self::Settled(Ok(text) | Err(Error { message: text, .. })) => text.len(),
        }
    }
}

/// The fields that matter, of every kind of record. The rest is skipped without being stored.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    #[serde(rename = "type")]
    pub kind: String,
    pub id: Option<String>,
    pub success: bool,
    pub data: Value,
    pub error: Value,
    pub method: String,
    aborted: bool,
    tool_name: String,
    args: Value,
    message: Value,
}

/// Remembers how the run's latest message ended, which `agent_settled` does not say.
#[derive(Default)]
pub struct Run {
    last: Option<Result<String>>,
}

impl Run {
    pub fn observe(&mut self, record: &Record) -> Option<Event> {
        match record.kind.as_str() {
            "tool_execution_start" => {
                let detail = ["command", "pattern", "path"].iter().find_map(|key| record.args[key].as_str());
                let short =
                    |text: &str| text::one_line(&String::from_iter(text.chars().take(DETAIL_CHARACTERS)));
                Some(Event::Tool {
                    name: short(&record.tool_name),
                    detail: short(detail.unwrap_or_default()),
                })
            }
            "message_end" if record.message["role"] == "assistant" => Some(self.reply(&record.message)),
            "agent_settled" => {
                let last = self.last.take().unwrap_or_else(|| Err(Error::new("the model gave no answer")));
                Some(Event::Settled(if record.aborted {
                    Err(Error::new("the run was aborted"))
                } else {
                    last
                }))
            }
            _ => None,
        }
    }

    fn reply(&mut self, message: &Value) -> Event {
        let blocks = message["content"].as_array().into_iter().flatten();
        let text = Vec::from_iter(blocks.filter_map(|block| block["text"].as_str())).join("\n");
        self.last = Some(match message["stopReason"].as_str().unwrap_or_default() {
            "stop" | "toolUse" => Ok(text.clone()),
            "length" => Err(Error::new("the model reached its output limit")),
            other => {
                let cause = message["errorMessage"].as_str().unwrap_or(other);
                Err(Error::new(format!("the model request failed: {cause}")))
            }
        });
        Event::Replied { text }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_run_ends_as_its_own_last_message_did() {
        let mut run = Run::default();
        let mut settle = |stops: &[&str]| {
            for stop in stops {
                let message = json!({"role": "assistant", "stopReason": stop, "errorMessage": "429", "content": [{"text": "done"}]});
                run.observe(&Record { kind: "message_end".into(), message, ..Record::default() });
            }
            match run.observe(&Record { kind: "agent_settled".into(), ..Record::default() }) {
                Some(Event::Settled(result)) => result.map_err(|error| error.message),
                other => panic!("{other:?}"),
            }
        };
        assert_eq!(settle(&["error", "stop"]), Ok("done".into()));
        assert_eq!(settle(&[]), Err("the model gave no answer".into()));
        assert_eq!(settle(&["toolUse", "error"]), Err("the model request failed: 429".into()));
        assert!(settle(&["length"]).is_err());
    }
}

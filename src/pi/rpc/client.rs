//! Commands to a Pi in RPC mode, and their responses.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, watch};

use super::events::{Event, Record, Run};
use crate::bail;
use crate::base::{Context, Error, Result, text};
use crate::pi::calls::Calls;
use crate::pi::records::{self, Reader};
use crate::pi::route::{Route, Selection};
use crate::pi::tail::tail;

const PATIENCE: Duration = Duration::from_secs(120);
const BUFFERED_EVENTS: usize = 1024;
const BUFFERED_BYTES: usize = 2 * records::LIMIT;
const BUFFERED_COMMANDS: usize = 64;
const LONGEST_ID: usize = 256;
const STDERR_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Client {
    commands: mpsc::Sender<Value>,
    shared: Arc<Shared>,
}

/// Keep draining these: once the buffer is full, Pi and its responses are held back.
pub struct Events {
    receiver: mpsc::Receiver<Buffered>,
    shared: Arc<Shared>,
}

/// An event, and the room that it takes in the buffer.
type Buffered = (Event, OwnedSemaphorePermit);

#[derive(Default)]
struct Shared {
    calls: Calls<Record>,
    close: Notify,
    /// Why Pi is heard no more.
    exit: watch::Sender<Option<Error>>,
}

/// Talks to Pi over its standard streams.
pub fn connect(
    mut stdin: impl AsyncWrite + Unpin + Send + 'static,
    stdout: impl AsyncRead + Unpin + Send + 'static,
    stderr: impl AsyncRead + Unpin + Send + 'static,
) -> (Client, Events) {
    let (commands, mut queued) = mpsc::channel(BUFFERED_COMMANDS);
    let (events, receiver) = mpsc::channel(BUFFERED_EVENTS);
    let client = Client { commands, shared: Arc::default() };
    let reader = client.clone();
    tokio::spawn(async move {
        let talk = async {
            let write = async {
                while let Some(command) = queued.recv().await
                    && records::write(&mut stdin, &command).await.is_ok()
                {}
            };
            tokio::select! {
                () = write => {}
                () = reader.shared.close.notified() => {}
            }
            drop((stdin, queued));
        };
        let listen = async {
            let heard = tokio::try_join!(reader.read(stdout, events), tail(stderr, STDERR_BYTES).map(Ok));
            reader.shared.exit.send_replace(Some(match heard {
                Ok(((), stderr)) if stderr.trim().is_empty() => Error::new("Pi exited"),
                Ok(((), stderr)) => Error::new(format!("Pi exited: {}", text::printable(stderr.trim()))),
                Err(error) => error,
            }));
            reader.close();
        };
        tokio::join!(talk, listen);
    });
    let events = Events { receiver, shared: client.shared.clone() };
    (client, events)
}

impl Client {
    /// Sends a command, which is a JSON object, and returns its response's `data`.
    pub async fn request(&self, mut command: Value) -> Result<Value> {
        let name = command["type"].as_str().unwrap_or_default().to_owned();
        let mut pending = self.shared.calls.begin();
        command["id"] = pending.id.to_string().into();
        let exchange = async {
            let _ = self.commands.send(command).await;
            pending.reply().await
        };
        let response = tokio::select! {
            biased;
            Some(response) = exchange => response,
            error = self.shared.exited() => return Err(error),
            () = tokio::time::sleep(PATIENCE) => {
                bail!("Pi did not answer `{name}` within {}", humantime::format_duration(PATIENCE))
            }
        };
        if !response.success {
            bail!("Pi refused `{name}`: {}", response.error.as_str().unwrap_or("it gave no reason"));
        }
        Ok(response.data)
    }

    pub async fn confirm_route(&self, route: &Route) -> Result<()> {
        let state = self.request(json!({"type": "get_state"})).await;
        let state = state
            .context(|| format!("cannot start {route}"))
            .hint(|| format!("sign in with `pis login {}`, and see `pis --list-models`", route.provider))?;
        let listed = self.request(json!({"type": "get_available_models"})).await?;
        let (provider, id) = (&state["model"]["provider"], &state["model"]["id"]);
        let mut listed = listed["models"].as_array().into_iter().flatten();
        let actual = json!({"provider": provider, "model": id, "thinking": state["thinkingLevel"]});
        route.confirm(&Selection {
            route: serde_json::from_value(actual).ok(),
            available: listed.any(|model| model["provider"] == *provider && model["id"] == *id),
        })
    }

    /// Starts a run, or steers the one under way.
    pub async fn prompt(&self, text: &str) -> Result<()> {
        // Pi takes a leading slash for a command.
        let message = if text.starts_with('/') { format!(" {text}") } else { text.into() };
        self.request(json!({"type": "prompt", "message": message, "streamingBehavior": "steer"}))
            .await
            .map(drop)
    }

    /// Closes Pi's input, on which it exits.
    pub fn close(&self) {
        self.shared.close.notify_one();
    }

    async fn read(&self, stdout: impl AsyncRead + Unpin, events: mpsc::Sender<Buffered>) -> Result<()> {
        let room = Arc::new(Semaphore::new(BUFFERED_BYTES));
        let (mut reader, mut run) = (Reader::new(stdout), Run::default());
        loop {
            let record: Record = match reader.next().await {
                records::Record::Valid(record) => record,
                // `agent_end` repeats a whole run, and can be of any size.
                records::Record::Invalid => continue,
                records::Record::Endless => bail!(
                    "Pi's output has a line of more than {}", ByteSize(records::LONGEST_SKIPPED as u64);
                    "a command may have written to it"
                ),
                records::Record::End => return Ok(()),
            };
            if let Some(event) = run.observe(&record) {
                let taken = room.clone().acquire_many_owned(event.size().try_into()?).await?;
                let _ = events.send((event, taken)).await;
            } else if record.kind == "response" {
                if let Some(id) = record.id.as_ref().and_then(|id| id.parse().ok()) {
                    self.shared.calls.answer(id, record);
                }
            } else if matches!(record.method.as_str(), "select" | "confirm" | "input" | "editor")
                && record.id.as_ref().is_some_and(|id| id.len() <= LONGEST_ID)
            {
                let cancel = json!({"type": "extension_ui_response", "id": record.id, "cancelled": true});
                let _ = self.commands.try_send(cancel);
            }
        }
    }
}

impl Events {
    /// Cancel-safe. An error means that Pi has exited, or must be ended.
    pub async fn next(&mut self) -> Result<Event> {
        match self.receiver.recv().await {
            Some((event, _)) => Ok(event),
            None => Err(self.shared.exited().await),
        }
    }
}

impl Shared {
    async fn exited(&self) -> Error {
        let mut exit = self.exit.subscribe();
        let why = exit.wait_for(Option::is_some).await.ok().and_then(|why| why.clone());
        why.unwrap_or_else(|| Error::new("Pi exited"))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{duplex, empty, sink};

    use super::*;

    #[tokio::test]
    async fn events_that_nobody_takes_hold_pi_back() {
        let (mut pi, stdout) = duplex(1 << 16);
        let (_client, mut events) = connect(sink(), stdout, empty());
        let message = json!({"role": "assistant", "content": [{"text": "a".repeat(3 << 20)}]});
        let record = json!({"type": "message_end", "message": message});
        let writing = tokio::spawn(async move {
            for _ in 0..4 {
                records::write(&mut pi, &record).await.unwrap();
            }
        });
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert!(!writing.is_finished() && events.receiver.len() <= 2);
        for _ in 0..4 {
            events.next().await.unwrap();
        }
    }
}

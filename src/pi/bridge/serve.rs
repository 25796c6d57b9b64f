//! Answering one Pi, with no more than its handlers offer.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{AbortHandle, JoinSet};

use super::protocol::{FromPi, Record, ToPi};
use super::{Event, Handler, Offer, Peer};
use crate::bail;
use crate::base::{Result, text};
use crate::pi::records::{self, Reader};
use crate::sandbox::RunDir;

/// The most calls that one Pi may have waiting. Together they may be as large as one record.
const CALLS: usize = 64;

pub struct Server {
    handlers: Arc<Handlers>,
    outgoing: mpsc::Receiver<Record<ToPi>>,
}

struct Handlers {
    all: Vec<(Arc<dyn Handler>, Offer)>,
    peer: Peer,
}

impl Server {
    pub fn new(handlers: Vec<Arc<dyn Handler>>) -> Self {
        let (peer, outgoing) = Peer::new();
        let all = handlers.into_iter().map(|handler| (handler.clone(), handler.offer())).collect();
        Self { handlers: Arc::new(Handlers { all, peer }), outgoing }
    }

    pub fn peer(&self) -> Peer {
        self.handlers.peer.clone()
    }

    pub fn tool_names(&self) -> Vec<String> {
        self.handlers.offer().tools.into_iter().map(|tool| tool.name).collect()
    }

    pub fn launching(&self, run: &RunDir) -> Result<()> {
        self.handlers.all.iter().try_for_each(|(handler, _)| handler.launching(&self.handlers.peer, run))
    }

    /// Serves the first connection until it ends. Pi makes that one before any tool can run, so a
    /// program that the model starts cannot speak in Pi's name.
    pub async fn serve(self, mut connections: mpsc::Receiver<impl AsyncRead + AsyncWrite>) {
        let Some(connection) = connections.recv().await else { return };
        drop(connections);
        let (input, output) = tokio::io::split(connection);
        // A call keeps its room until its reply is next, so a Pi that does not read can pile nothing up.
        let (replies, unsent) = mpsc::channel(1);
        let writing = async {
            let _ = write(output, self.outgoing, unsent, &self.handlers.peer).await;
            // What Pi sent before it went is still to be read.
            std::future::pending().await
        };
        tokio::select! {
            () = read(input, &self.handlers, replies) => {}
            () = writing => {}
        }
    }
}

async fn write(
    mut output: impl AsyncWrite + Unpin,
    mut outgoing: mpsc::Receiver<Record<ToPi>>,
    mut replies: mpsc::Receiver<Record<ToPi>>,
    peer: &Peer,
) -> Result<()> {
    let (mut screen, mut outbox) = (peer.0.screen.subscribe(), peer.0.outbox.subscribe());
    screen.mark_changed();
    outbox.mark_changed();
    loop {
        let tell = |call| Record::Call { id: None, call };
        let record = tokio::select! {
            biased;
            Some(record) = outgoing.recv() => record,
            _ = screen.changed() => tell(ToPi::Show(screen.borrow_and_update().clone())),
            _ = outbox.changed() => match outbox.borrow_and_update().has_queued() {
                true => tell(ToPi::Wake {}),
                false => continue,
            },
            Some(reply) = replies.recv() => reply,
        };
        records::write(&mut output, &record).await?;
    }
}

/// Ends at the first record that breaks the protocol. The extension then refuses what it must check.
async fn read(input: impl AsyncRead + Unpin, handlers: &Arc<Handlers>, replies: mpsc::Sender<Record<ToPi>>) {
    let peer = &handlers.peer;
    let mut reader = Reader::new(input);
    let (mut tasks, mut calls) = (JoinSet::new(), HashMap::<u64, AbortHandle>::new());
    let (room, mut in_session) = (Arc::new(Semaphore::new(records::LIMIT)), false);
    while let records::Record::Valid(record) = reader.next().await {
        while tasks.try_join_next().is_some() {}
        calls.retain(|_, call| !call.is_finished());
        match record {
            Record::Reply { id, result } => peer.0.calls.answer(id, result),
            Record::Cancel { id } => calls.remove(&id).iter().for_each(AbortHandle::abort),
            Record::Call { call: FromPi::Event(event), .. } => {
                in_session =
                    matches!(event, Event::Started(_)) || (in_session && !matches!(event, Event::Ended));
                handlers.event(&event);
            }
            Record::Call { id: None, .. } => break,
            Record::Call { id: Some(id), call } => {
                let size = reader.size().max(records::LIMIT / CALLS);
                let Ok(taken) = room.clone().try_acquire_many_owned(size as u32) else {
                    let most = bytesize::ByteSize(records::LIMIT as u64);
                    let result = Err(format!("more than {CALLS} calls, or {most} of them, are waiting"));
                    let _ = replies.send(Record::Reply { id, result }).await;
                    continue;
                };
                let (handlers, replies) = (handlers.clone(), replies.clone());
                let task = tasks.spawn(async move {
                    let result =
                        handlers.answer(call).await.map_err(|error| text::printable(&error.to_string()));
                    let _ = replies.send(Record::Reply { id, result }).await;
                    drop(taken);
                });
                calls.insert(id, task);
            }
        }
    }
    if in_session {
        handlers.event(&Event::Ended);
    }
}

impl Handlers {
    fn offer(&self) -> Offer {
        let offers = || self.all.iter().map(|(_, offer)| offer);
        Offer {
            tools: offers().flat_map(|offer| offer.tools.clone()).collect(),
            commands: offers().flat_map(|offer| offer.commands.clone()).collect(),
            checks_tools: offers().any(|offer| offer.checks_tools),
            checks_requests: offers().any(|offer| offer.checks_requests),
        }
    }

    fn offering(&self, wanted: impl Fn(&Offer) -> bool) -> Vec<&dyn Handler> {
        self.all.iter().filter(|(_, offer)| wanted(offer)).map(|(handler, _)| &**handler).collect()
    }

    fn event(&self, event: &Event) {
        if let Event::Delivered { id } = event
            && !self.peer.0.outbox.send_if_modified(|outbox| outbox.acknowledge(id))
        {
            return;
        }
        self.all.iter().for_each(|(handler, _)| handler.event(&self.peer, event));
    }

    async fn answer(&self, call: FromPi) -> Result<Value> {
        let peer = &self.peer;
        Ok(match call {
            FromPi::Offer {} => {
                for (handler, _) in &self.all {
                    handler.before_load().await;
                }
                json!(self.offer())
            }
            FromPi::Prompt {} => {
                json!(Vec::from_iter(self.all.iter().filter_map(|(handler, _)| handler.prompt())))
            }
            FromPi::Event(_) => bail!("an event has no answer"),
            FromPi::Tool { name, input } => {
                match self.offering(|offer| offer.tools.iter().any(|tool| tool.name == name))[..] {
                    [handler, ..] => json!(handler.tool(peer, &name, input).await?),
                    [] => bail!("this agent has no such tool"),
                }
            }
            FromPi::Command { name, args } => {
                match self.offering(|offer| offer.commands.iter().any(|command| command.name == name))[..] {
                    [handler, ..] => {
                        json!(
                            handler
                                .command(peer, &name, args.trim())
                                .await?
                                .map(|text| text::printable(&text))
                        )
                    }
                    [] => bail!("this agent has no such command"),
                }
            }
            FromPi::BeforeTool(call) => {
                for handler in self.offering(|offer| offer.checks_tools) {
                    handler.before_tool(&call).await?;
                }
                Value::Null
            }
            FromPi::BeforeRequest(request) => {
                let mut texts = Vec::new();
                for handler in self.offering(|offer| offer.checks_requests) {
                    texts.extend(handler.before_request(peer, &request).await?);
                }
                json!(texts)
            }
            FromPi::FollowUps {} => {
                let mut taken = Vec::new();
                peer.0.outbox.send_modify(|outbox| taken = outbox.take());
                json!(taken)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, DuplexStream};

    use super::*;
    use crate::pi::bridge::{Reply, Tool};

    /// Answers any tool, offers one, and never finishes when told to wait.
    struct Eager;

    impl Handler for Eager {
        fn offer(&self) -> Offer {
            Offer { tools: vec![Tool::new("offered", "", json!({}))], ..Offer::default() }
        }

        fn tool<'a>(&'a self, _: &'a Peer, name: &'a str, input: Value) -> Reply<'a, String> {
            Box::pin(
                async move { if input == "wait" { std::future::pending().await } else { Ok(name.into()) } },
            )
        }
    }

    async fn connect() -> (DuplexStream, mpsc::Sender<DuplexStream>, tokio::task::JoinHandle<()>) {
        let ((ours, theirs), (sender, connections)) = (tokio::io::duplex(1 << 16), mpsc::channel(1));
        sender.send(theirs).await.unwrap();
        (ours, sender, tokio::spawn(Server::new(vec![Arc::new(Eager)]).serve(connections)))
    }

    async fn call(pi: &mut DuplexStream, id: usize, name: &str, input: &str) {
        let call = json!({"call": {"id": id, "call": {"tool": {"name": name, "input": input}}}});
        records::write(pi, &call).await.unwrap();
    }

    async fn result(pi: &mut DuplexStream) -> Value {
        let mut reader = Reader::new(pi);
        loop {
            let records::Record::Valid::<Value>(record) = reader.next().await else { panic!("no reply") };
            if let Some(reply) = record.get("reply") {
                return reply["result"].clone();
            }
        }
    }

    #[tokio::test]
    async fn only_the_first_connection_gets_only_what_is_offered() {
        let (mut pi, connections, _) = connect().await;
        call(&mut pi, 0, "offered", "").await;
        assert_eq!(result(&mut pi).await, json!({"Ok": "offered"}));
        call(&mut pi, 1, "delegate", "").await;
        assert_eq!(result(&mut pi).await, json!({"Err": "this agent has no such tool"}));
        assert!(connections.is_closed());
    }

    #[tokio::test]
    async fn waiting_calls_are_limited_even_under_one_id() {
        let (mut pi, _, _) = connect().await;
        for _ in 0..=CALLS {
            call(&mut pi, 0, "offered", "wait").await;
        }
        assert_eq!(
            result(&mut pi).await,
            json!({"Err": "more than 64 calls, or 4.0 MiB of them, are waiting"})
        );
    }

    #[tokio::test]
    async fn an_overlong_record_ends_the_connection() {
        let (mut pi, _, server) = connect().await;
        assert!(pi.write_all(&vec![b' '; 2 * records::LIMIT]).await.is_err());
        server.await.unwrap();
    }
}

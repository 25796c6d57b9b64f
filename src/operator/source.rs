//! The launcher of the Pi that is talked about.

use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::wire::{self, Request, Stage, Status};
use super::{candidates, pane};
use crate::bail;
use crate::base::{Context, Result, Settings, locked, text};
use crate::pi::bridge::{Command, Delivery, Event, Handler, Level, Offer, Peer, Reply};
use crate::pi::records::{self, Reader, Record};
use crate::sandbox::RunDir;

/// The least time between two panes, so that a subverted Pi cannot flood the terminal.
const PANE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Source {
    this: Weak<Self>,
    settings: Settings,
    /// The Pi in whose terminal a message is confirmed, where not this one.
    supervisor: Option<Arc<Self>>,
    /// With its run's id.
    pi: OnceLock<(Peer, String)>,
    status: watch::Sender<Status>,
    last_pane: Mutex<Option<Instant>>,
}

impl Source {
    /// A handler that gives one Pi `/operator`.
    pub fn new(settings: &Settings) -> Arc<Self> {
        Self::with(settings, None)
    }

    /// A handler for a Pi without a terminal. Messages to it are confirmed in this one's.
    pub fn worker(self: &Arc<Self>) -> Arc<Self> {
        Self::with(&self.settings, Some(self.clone()))
    }

    fn with(settings: &Settings, supervisor: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            settings: settings.clone(),
            supervisor,
            pi: OnceLock::new(),
            status: watch::Sender::default(),
            last_pane: Mutex::default(),
        })
    }

    fn pi(&self) -> Result<&(Peer, String)> {
        let Some(pi) = self.pi.get() else { bail!("the source has not started") };
        Ok(pi)
    }

    async fn listen(self: Arc<Self>, listener: UnixListener, peer: Peer) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = peer.gone() => return,
                Some(_) = connections.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => _ = connections.spawn(self.clone().serve(stream)),
                    // Out of descriptors, for now.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }

    async fn serve(self: Arc<Self>, mut stream: UnixStream) -> Result<()> {
        if stream.peer_cred()?.uid() != nix::unistd::getuid().as_raw() {
            bail!("another user connected");
        }
        let Record::Valid(request) = Reader::new(&mut stream).next().await else { bail!("no request") };
        let answer = self.answer(request, &mut stream).await;
        records::write(&mut stream, &answer).await
    }

    async fn answer(self: &Arc<Self>, request: Request, stream: &mut UnixStream) -> Result<Value> {
        match request {
            Request::Status => Ok(json!(*self.status.borrow())),
            Request::Attach { session } => {
                if self.status.send_if_modified(|status| !std::mem::replace(&mut status.attached, true)) {
                    let ended = self.report(&session, stream).await;
                    self.status.send_modify(|status| status.attached = false);
                    return ended.map(|()| Value::Null);
                }
                bail!("another Operator is attached to this Pi"; "use that one, or quit it first")
            }
            Request::History { session, skip, limit, bytes } => {
                self.require(&session)?;
                let history = self.pi()?.0.history(skip, limit, bytes).await?;
                // It may have been replaced while it was asked.
                self.require(&session).map(|()| json!(history))
            }
            Request::Send { session, text } => {
                self.require(&session)?;
                Ok(json!(self.send(session, text)))
            }
        }
    }

    fn require(&self, session: &str) -> Result<()> {
        if self.status.borrow().session.as_deref() != Some(session) {
            bail!("the source has replaced its session with another"; "run /operator there to attach to the new one");
        }
        Ok(())
    }

    /// Sends each change of status until the Operator goes or the session does.
    async fn report(&self, session: &str, stream: &mut UnixStream) -> Result<()> {
        let mut changes = self.status.subscribe();
        loop {
            self.require(session)?;
            let status = changes.borrow_and_update().clone();
            records::write(stream, &Result::<_>::Ok(status)).await?;
            tokio::select! {
                changed = changes.changed() => changed?,
                _ = stream.read_u8() => return Ok(()),
            }
        }
    }

    /// Starts asking about a new message. Of one that is on its way, only says how far it is.
    fn send(self: &Arc<Self>, session: String, text: String) -> Stage {
        let id = wire::message_id(&text);
        if let Some(stage) = self.status.borrow().sends.get(&id).filter(|stage| !stage.is_void()) {
            return stage.clone();
        }
        self.record(&id, Stage::Pending);
        let this = self.clone();
        tokio::spawn(async move {
            let stage = this.confirm_and_queue(&session, &id, &text).await;
            if this.require(&session).is_ok() {
                this.record(&id, stage.unwrap_or_else(|error| Stage::Dropped(error.message)));
            }
        });
        Stage::Pending
    }

    async fn confirm_and_queue(&self, session: &str, id: &str, text: &str) -> Result<Stage> {
        let (peer, run) = self.pi()?;
        let (asked, title) = match &self.supervisor {
            Some(supervisor) => {
                (&supervisor.pi()?.0, format!("Operator has a message for {}", self.label(run)?))
            }
            None => (peer, "Operator has a message for this session".into()),
        };
        let review = wire::for_review(text);
        let agreed = tokio::select! {
            agreed = asked.confirm(&title, &review) => agreed?,
            () = peer.gone() => bail!("the source has exited"),
        };
        if !agreed {
            return Ok(Stage::Declined);
        }
        self.require(session)?;
        let id = format!("{session}/{id}");
        peer.follow_up(&id, format!("The user sends this through Operator:\n\n{}", text.trim()));
        // The session may have had this text before it was left and resumed.
        Ok(if peer.delivery(&id) == Some(Delivery::Delivered) { Stage::Delivered } else { Stage::Submitted })
    }

    fn label(&self, run: &str) -> Result<String> {
        let found = crate::sandbox::running(&self.settings)?.into_iter().find(|info| info.id == run);
        Ok(found.and_then(|info| info.label).unwrap_or(run.into()))
    }

    fn record(&self, id: &str, stage: Stage) {
        self.status.send_modify(|status| _ = status.sends.insert(id.into(), stage));
    }

    /// `name` comes from the sandbox, and can only choose among this launcher's own Pi processes.
    async fn open_pane(&self, name: &str) -> Result<String> {
        let name = if name.is_empty() { &self.pi()?.1 } else { name };
        let mut named = candidates(&self.settings).await?;
        named.retain(|one| one.run.pid == std::process::id() && one.is_called(name));
        let target = match &named[..] {
            [target] => target,
            [] => {
                bail!("no agent of this session is called `{name}`"; "/operator alone attaches to this one")
            }
            _ => bail!("`{name}` could be several agents"; "type more of the ID"),
        };
        if target.attached {
            return Ok("An Operator is attached already.".into());
        }
        let now = Instant::now();
        let last = locked(&self.last_pane).replace(now);
        let opened = match last.is_some_and(|last| now - last < PANE_INTERVAL) {
            true => Ok(false),
            false => pane::open(&self.settings, &target.run.id).await,
        };
        let by_hand = format!("run this in another terminal: {}", pane::typed_command(&target.run.id));
        Ok(match opened.hint(|| &by_hand)? {
            true => "Operator is opening in a new pane.".into(),
            false => format!("To talk about this session, {by_hand}"),
        })
    }
}

impl Handler for Source {
    fn offer(&self) -> Offer {
        let command = Command::new("operator", "Talk about this session without interrupting it");
        Offer { commands: Vec::from_iter(self.supervisor.is_none().then_some(command)), ..Offer::default() }
    }

    fn launching(&self, peer: &Peer, run: &RunDir) -> Result<()> {
        let _ = self.pi.set((peer.clone(), run.id().into()));
        match UnixListener::bind(run.short_path(wire::SOCKET)).context(|| "Operator cannot attach to this Pi")
        {
            Ok(listener) => {
                _ = self.this.upgrade().map(|this| tokio::spawn(this.listen(listener, peer.clone())))
            }
            // Some file systems hold no sockets, and Pi is of use all the same.
            Err(error) => peer.notify(Level::Warning, &error.message),
        }
        Ok(())
    }

    fn event(&self, peer: &Peer, event: &Event) {
        match event {
            Event::Started(started) => self.status.send_modify(|status| {
                let session = text::sha256(&started.id)[..16].to_owned();
                if let Some(old) = status.session.replace(session.clone()).filter(|old| *old != session) {
                    std::mem::take(&mut status.sends)
                        .keys()
                        .for_each(|id| _ = peer.withdraw(&format!("{old}/{id}")));
                }
                status.starts += 1;
            }),
            Event::Delivered { id } => {
                if let Some((_, id)) = id.split_once('/').filter(|(session, _)| self.require(session).is_ok())
                {
                    self.record(id, Stage::Delivered);
                }
            }
            _ => {}
        }
    }

    fn command<'a>(&'a self, _: &'a Peer, _: &'a str, args: &'a str) -> Reply<'a, Option<String>> {
        Box::pin(async { self.open_pane(args).await.map(Some) })
    }
}

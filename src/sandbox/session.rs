//! The launcher's side of a sandbox while its command runs.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::sync::mpsc::UnboundedReceiver;

use super::network::Network;
use super::protocol::{FromInit, FromWarden, Job, ToInit, ToWarden};
use super::signals::{self, Signals};
use super::streams::Streams;
use super::terminal::Terminal;
use super::wire::{self, Inbox, Received};
use super::{Outcome, RunDir, Running};
use crate::bail;
use crate::base::Result;

/// The launcher's end of a socket to the warden or to init.
#[derive(Debug)]
pub struct Link {
    socket: UnixStream,
    inbox: Inbox,
}

impl Link {
    pub fn new(socket: std::os::unix::net::UnixStream) -> Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket: UnixStream::from_std(socket)?, inbox: Inbox::default() })
    }

    /// A message that cannot be sent ends the link, and [`Self::next`] then tells what became of the other side.
    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd]) {
        if wire::send(&self.socket, message, fds).is_err() {
            let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Write);
        }
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Received<T>>> {
        Ok(self.inbox.next(&self.socket).await?)
    }
}

pub struct Session {
    pub init: Link,
    pub warden: Link,
    pub network: Network,
    pub streams: Streams,
    pub run: RunDir,
    /// Whether the command stands for the launcher, as far as signals and the terminal go.
    pub interactive: bool,
}

impl Session {
    pub async fn start(mut self, mut job: Job, fds: Vec<OwnedFd>) -> Result<Running> {
        let mut caught = Signals::default();
        if self.interactive {
            caught = Signals::catch(&[&signals::DIRECTED, &signals::KEYBOARD, &signals::JOB_CONTROL])?;
        }
        job.foreground = self.streams.terminal.as_ref().is_some_and(Terminal::is_wanted_at_once);
        self.init.send(&ToInit::Start(Box::new(job)), &Vec::from_iter(fds.iter().map(AsFd::as_fd)));
        drop(fds);
        self.streams.start()?;
        match self.init.next().await? {
            Some((FromInit::Started, _)) => {}
            Some((FromInit::Failed(error), _)) => return Err(error),
            _ => bail!("the sandbox stopped before the command started"; "run `pis doctor`"),
        }
        Ok(Running::spawn(self.run.path().to_owned(), |requested| self.see_through(caught, requested)))
    }

    async fn see_through(mut self, caught: Signals, requested: UnboundedReceiver<Signal>) -> Result<Outcome> {
        let exited = self.tend(caught, requested).await?;
        let (status, killed_inside) = exited.unwrap_or((Signal::SIGKILL as i32, false));
        self.warden.send(&ToWarden::Finish, &[]);
        let typed_interrupt =
            self.streams.terminal.as_mut().and_then(Terminal::release) == Some(Signal::SIGINT);
        let Self { mut warden, network, streams, run, .. } = self;
        let refused = network.broker().refused();
        drop(network);
        let flushed = streams.finish().await;
        let Some((FromWarden::Finished { guard, out_of_memory }, _)) = warden.next().await? else {
            bail!("the sandbox's warden was killed before it had checked what the sandbox wrote"; "run `pis diff` before you run anything there");
        };
        flushed?;
        Ok(Outcome {
            status: ExitStatus::from_raw(status),
            typed_interrupt,
            refused,
            guard,
            out_of_memory: out_of_memory || killed_inside,
            vanished: exited.is_none(),
            _run: run,
            _warden: Some(warden),
        })
    }

    /// Returns the command's wait status, and whether init saw anything killed for memory. `None` if init was killed.
    async fn tend(
        &mut self,
        mut caught: Signals,
        mut requested: UnboundedReceiver<Signal>,
    ) -> Result<Option<(i32, bool)>> {
        let mut warden_lives = true;
        let mut asked_to_stop = false;
        loop {
            tokio::select! {
                message = self.init.next() => match message? {
                    Some((FromInit::Exited { status, out_of_memory }, _)) => return Ok(Some((status, out_of_memory))),
                    None => return Ok(None),
                    Some((FromInit::Failed(error), _)) => return Err(error),
                    Some((FromInit::Connection, fds)) => fds.into_iter().for_each(|fd| self.network.serve_connection(fd)),
                    Some((FromInit::Sockets, fds)) => self.network.admit(fds),
                    Some((FromInit::WantsTerminal, _)) => self.give_terminal(),
                    Some((FromInit::Stopped, _)) => self.stop_with_command(std::mem::take(&mut asked_to_stop)),
                    Some((FromInit::Built { .. } | FromInit::Started, _)) => {}
                },
                // With no warden, nothing watches what the sandbox writes.
                _ = self.warden.next::<FromWarden>(), if warden_lives => {
                    warden_lives = false;
                    self.init.send(&ToInit::Kill, &[]);
                }
                () = self.network.visitor() => self.init.send(&ToInit::MakeSockets, &[]),
                Some(signal) = requested.recv() => self.forward(signal),
                signal = caught.next() => {
                    asked_to_stop |= signal == Signal::SIGTSTP;
                    self.forward(signal);
                }
            }
        }
    }

    fn forward(&mut self, signal: Signal) {
        match (signal, &mut self.streams.terminal) {
            (Signal::SIGKILL, _) => self.init.send(&ToInit::Kill, &[]),
            (Signal::SIGWINCH, Some(terminal)) => terminal.copy_size(),
            (Signal::SIGCONT, _) => self.resume(),
            _ => {
                let whole_group = signal == Signal::SIGHUP || !signals::DIRECTED.contains(&signal);
                self.init.send(&ToInit::Signal { signal: signal as i32, whole_group }, &[]);
            }
        }
    }

    fn give_terminal(&mut self) {
        // In the background this stops the launcher until `fg`, as it would the command.
        if self.streams.terminal.as_mut().is_some_and(|terminal| terminal.take_keyboard().is_err()) {
            self.forward(Signal::SIGHUP);
        }
        self.init.send(&ToInit::Resume { foreground: true }, &[]);
    }

    /// Suspends the launcher too, so that the user's shell comes back.
    fn stop_with_command(&mut self, asked_to_stop: bool) {
        let terminal = self.streams.terminal.as_mut();
        if !self.interactive || terminal.is_none() && !asked_to_stop {
            return;
        }
        // Only the user's own key reaches other processes of the job, such as a calling script.
        let typed = terminal.and_then(Terminal::release) == Some(Signal::SIGTSTP);
        signals::suffer(Signal::SIGTSTP, typed);
        self.resume();
    }

    fn resume(&mut self) {
        let foreground =
            self.streams.terminal.as_mut().is_some_and(|terminal| terminal.resume().unwrap_or(false));
        self.init.send(&ToInit::Resume { foreground }, &[]);
    }
}

//! The caller's hold on a launch.

use std::path::PathBuf;
use std::process::ExitStatus;

use nix::sys::signal::Signal;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::{RunDir, guard, run_dir};
use crate::base::Result;
use crate::broker::Refusal;

/// Dropping it kills the command.
pub struct Running {
    signaller: Signaller,
    task: JoinHandle<Result<Outcome>>,
    run_dir: PathBuf,
}

#[derive(Clone)]
pub struct Signaller(mpsc::UnboundedSender<Signal>);

pub struct Outcome {
    pub status: ExitStatus,
    /// Whether the last key was Ctrl-C, which only the sandbox's terminal saw.
    pub typed_interrupt: bool,
    pub refused: Vec<Refusal>,
    /// What was planted and set aside.
    pub guard: guard::Report,
    /// Whether the kernel killed anything for going over the memory limit.
    pub out_of_memory: bool,
    /// Whether the sandbox was ended from outside, as when Docker stops its containers.
    pub vanished: bool,
    pub(super) _run: RunDir,
    /// The warden removes the directory once this closes.
    pub(super) _warden: Option<super::session::Link>,
}

impl Running {
    /// `tend` gets the signals that are meant for the command.
    pub(super) fn spawn<F>(run_dir: PathBuf, tend: impl FnOnce(mpsc::UnboundedReceiver<Signal>) -> F) -> Self
    where
        F: Future<Output = Result<Outcome>> + Send + 'static,
    {
        let (sender, signals) = mpsc::unbounded_channel();
        Self { signaller: Signaller(sender), task: tokio::spawn(tend(signals)), run_dir }
    }

    pub fn signaller(&self) -> Signaller {
        self.signaller.clone()
    }

    /// Changes what `pis ps` calls it.
    pub fn relabel(&self, label: &str) -> Result<()> {
        run_dir::relabel(&self.run_dir, label)
    }

    /// Returns once every process of the sandbox has gone.
    pub async fn wait(mut self) -> Result<Outcome> {
        (&mut self.task).await?
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.signaller.kill();
    }
}

impl Signaller {
    /// Signals the command, if it is still running.
    pub fn signal(&self, signal: Signal) {
        let _ = self.0.send(signal);
    }

    pub fn kill(&self) {
        self.signal(Signal::SIGKILL);
    }
}

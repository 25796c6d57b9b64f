//! Finding a source, and asking it things.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

use super::wire::{Request, SOCKET, Status};
use crate::bail;
use crate::base::{Error, Result, Settings};
use crate::pi::records::{self, Reader, Record};
use crate::sandbox::{self, RunInfo};

/// No request waits for a person, so a source that takes this long is suspended or stuck.
const PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_FOR_STATUS: Duration = Duration::from_secs(3);

/// A running Pi that answers.
#[derive(Debug, Clone)]
pub struct Candidate {
    pub run: RunInfo,
    pub attached: bool,
    pub(super) session: String,
}

impl Candidate {
    /// `name` is the start of its id or its label, or of what follows a label's `run-`.
    pub fn is_called(&self, name: &str) -> bool {
        let label = self.run.label.as_deref();
        let names = [Some(self.run.id.as_str()), label, label.and_then(|label| label.strip_prefix("run-"))];
        names.into_iter().flatten().any(|own| own.starts_with(name))
    }
}

/// The oldest first.
pub async fn candidates(settings: &Settings) -> Result<Vec<Candidate>> {
    let at_work = |run: &RunInfo| run.label.as_deref() != Some(sandbox::SPARE);
    let probes = sandbox::running(settings)?.into_iter().filter(at_work).map(|run| async {
        let status = tokio::time::timeout(PATIENCE_FOR_STATUS, ask(&run, &Request::Status)).await;
        let Status { session, attached, .. } = status.ok()?.ok()?;
        Some(Candidate { run, attached, session: session? })
    });
    Ok(futures_util::future::join_all(probes).await.into_iter().flatten().collect())
}

pub async fn ask<T: DeserializeOwned>(run: &RunInfo, request: &Request) -> Result<T> {
    Ok(open(run, request).await?.0)
}

/// Sends `request`, and returns the first answer and the way to the later ones.
pub async fn open<T: DeserializeOwned>(run: &RunInfo, request: &Request) -> Result<(T, Answers)> {
    let exchange = async {
        // A socket's address is short, and the path of a home need not be.
        let directory = File::open(&run.dir).map_err(|_| gone())?;
        let address = format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd());
        let mut stream = UnixStream::connect(address).await.map_err(|_| gone())?;
        records::write(&mut stream, request).await.map_err(|_| gone())?;
        let mut answers = Answers(Reader::new(stream));
        Ok((answers.next().await?, answers))
    };
    let Ok(answered) = tokio::time::timeout(PATIENCE, exchange).await else {
        bail!("the source does not answer"; "if it is suspended, bring it back with `fg`");
    };
    answered
}

pub struct Answers(Reader<UnixStream>);

impl Answers {
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<T> {
        match self.0.next().await {
            Record::Valid(answer) => answer,
            Record::Invalid | Record::Endless => bail!("the source's answer is malformed or too large"),
            Record::End => Err(gone()),
        }
    }
}

fn gone() -> Error {
    Error::new("the source has exited")
}

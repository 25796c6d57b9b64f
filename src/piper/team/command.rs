//! One fixed command in a sandbox, with its time and output bounded.

use std::collections::VecDeque;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::Team;
use crate::bail;
use crate::base::{Error, Result};
use crate::piper::config::Command;
use crate::profile::Policy;
use crate::sandbox::{self, Launch, Outcome, RunDir, Share, Stdio, Tools};

/// The end of the output that is kept.
const KEPT_BYTES: usize = 1 << 20;
/// A command that writes more than this is stopped.
const MOST_BYTES: u64 = 256 << 20;

pub struct Ran {
    /// How it failed, or `None` if it succeeded.
    pub failure: Option<String>,
    pub output: String,
}

impl Team {
    /// An error means that there is no verdict: the sandbox did not start or last, or `stop` came first.
    /// Either way it returns only when every process is gone.
    pub(super) async fn run_command(
        &self,
        policy: &Policy,
        home: &Path,
        command: &Command,
        stop: impl Future<Output = ()>,
    ) -> Result<Ran> {
        let (settings, runtime) = (&self.launcher.settings, &self.launcher.runtime);
        let (reader, writer) = std::io::pipe()?;
        let launch = Launch {
            command: command.run.iter().map(Into::into).collect(),
            label: Some(self.ledger.store.id.clone()),
            env: vec![("CI".into(), "1".into()), ("NO_COLOR".into(), "1".into())],
            tools: Some(Tools::last(runtime.bin_dir())),
            shares: runtime.roots().into_iter().map(Share::read).collect(),
            home: Some(home.into()),
            stdio: Stdio::Fds([
                std::fs::File::open("/dev/null")?.into(),
                writer.try_clone()?.into(),
                writer.into(),
            ]),
            ..Launch::default()
        };
        let running = sandbox::launch(settings, policy, RunDir::create(settings)?, launch).await?;
        let (signaller, mut reader) = (running.signaller(), pipe::Receiver::from_owned_fd(reader.into())?);

        let (mut kept, mut total) = (VecDeque::new(), 0);
        let watch = async {
            let read = async {
                let mut chunk = vec![0; 1 << 16];
                while let Ok(count @ 1..) = reader.read(&mut chunk).await {
                    total += count as u64;
                    kept.extend(&chunk[..count]);
                    kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
                    if total > MOST_BYTES {
                        signaller.kill();
                    }
                }
            };
            tokio::join!(running.wait(), read).0
        };
        let mut cut_short = None;
        let limit = async {
            cut_short = Some(tokio::select! {
                () = tokio::time::sleep(command.timeout) => Ok(humantime::format_duration(command.timeout)),
                () = stop => Err(Error::new(format!("`{command}` was stopped"))),
            });
            signaller.kill();
            std::future::pending().await
        };
        let outcome = tokio::select! { outcome = watch => outcome, never = limit => never };

        let failure = match cut_short.transpose()? {
            Some(timeout) => Some(format!("it did not finish within {timeout}")),
            None if total > MOST_BYTES => {
                Some(format!("it wrote more than {}", bytesize::ByteSize(MOST_BYTES)))
            }
            None => match outcome? {
                Outcome { vanished: true, out_of_memory: false, .. } => {
                    bail!("`{command}` was killed from outside, as when Docker stops"; "run it again")
                }
                outcome => failure(&outcome),
            },
        };
        let dropped = total - kept.len() as u64;
        let dropped =
            if dropped > 0 { format!("[{dropped} earlier bytes left out]\n") } else { String::new() };
        Ok(Ran { failure, output: dropped + &String::from_utf8_lossy(kept.make_contiguous()) })
    }
}

fn failure(outcome: &Outcome) -> Option<String> {
    let how = match (outcome.status.code(), outcome.status.signal()) {
        (Some(0), _) => return None,
        (Some(code), _) => format!("exit status {code}"),
        (None, signal) => format!("killed by signal {}", signal.unwrap_or_default()),
    };
    Some([how].into_iter().chain(incidents(outcome)).collect::<Vec<_>>().join("; "))
}

/// What the sandbox did to its command that may explain how it ended.
pub fn incidents(outcome: &Outcome) -> Vec<String> {
    let memory = outcome
        .out_of_memory
        .then(|| "a process was killed for going over the memory limit, which PIS_MEMORY sets".into());
    let refused = outcome
        .refused
        .iter()
        .take(3)
        .map(|refusal| format!("the network refused {} ({})", refusal.target, refusal.reason));
    memory.into_iter().chain(refused).chain(outcome.guard.lines()).collect()
}

impl Ran {
    /// The last `most` characters of the output.
    pub fn tail(&self, most: usize) -> &str {
        let start = self.output.char_indices().rev().nth(most).map_or(0, |(at, _)| at);
        self.output[start..].trim_end()
    }
}

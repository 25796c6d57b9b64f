//! Short sandboxed jobs for set-up and packages. Each starts in an empty directory with a new home,
//! so that none can leave anything for the next.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use tokio::net::unix::pipe;

use super::Runtime;
use super::progress::Progress;
use super::tail::tail;
use crate::bail;
use crate::base::{Result, Settings, files, random_hex, text};
use crate::profile::{self, Engine, Overrides, Policy};
use crate::sandbox::{self, Launch, Outcome, RunDir, Share, Stdio, Tools};

/// How much of the end of a job's output is kept, in bytes.
const TAIL: usize = 8 << 10;

/// One at a time, since npm cannot share a directory.
pub struct Workshop<'a> {
    pub settings: &'a Settings,
    pub runtime: &'a Runtime,
    pub progress: &'a Progress,
    /// Where not the one that the profile names.
    pub engine: Option<Engine>,
    scratch: PathBuf,
    _lock: File,
}

pub struct Job {
    pub policy: Policy,
    pub launch: Launch,
    /// Whether it has the terminal. If not, a failure is an error that carries the end of its output.
    pub attached: bool,
}

impl Job {
    pub fn new(policy: Policy) -> Self {
        Self { policy, launch: Launch::default(), attached: false }
    }

    pub fn env(&mut self, name: &str, value: impl Into<std::ffi::OsString>) {
        self.launch.env.push((name.into(), value.into()));
    }
}

impl<'a> Workshop<'a> {
    pub fn open(settings: &'a Settings, runtime: &'a Runtime, progress: &'a Progress) -> Result<Self> {
        let lock = progress.lock(&settings.data_dir.join("workshop.lock"))?;
        let scratch = settings.data_dir.join("workshop");
        files::remove_tree(&scratch)?;
        Ok(Self { settings, runtime, progress, engine: None, scratch, _lock: lock })
    }

    /// An empty directory that lasts as long as the workshop.
    pub fn directory(&self) -> Result<PathBuf> {
        let directory = self.scratch.join(random_hex(8));
        files::create_private_dir(&directory)?;
        Ok(directory)
    }

    /// The profile `name`, for an empty project. Its path is always the same, so jobs share one log.
    pub fn policy(&self, name: &str, engine: Option<Engine>) -> Result<Policy> {
        let project = self.scratch.join("setup");
        files::remove_tree(&project)?;
        files::create_private_dir(&project)?;
        let overrides = Overrides { engine: engine.map(|engine| engine.to_string()), ..Overrides::default() };
        let mut policy = profile::load(self.settings, &project, name, &overrides)?;
        policy.publish.clear();
        Ok(policy)
    }

    pub async fn run(&self, job: Job) -> Result<Outcome> {
        let Job { policy, mut launch, attached } = job;
        launch.label = Some("set-up".into());
        launch.home = Some(launch.home.map_or_else(|| self.directory(), Ok)?);
        launch.shares.extend(self.runtime.roots().into_iter().map(Share::read));
        // The host's Node may be too old, or a shim that needs its home.
        launch.tools = Some(Tools::first(self.runtime.bin_dir()));
        let run = RunDir::create(self.settings)?;
        if attached {
            self.progress.pause();
            return sandbox::launch(self.settings, &policy, run, launch).await?.wait().await;
        }

        let (reader, writer) = std::io::pipe()?;
        let writer = OwnedFd::from(writer);
        launch.stdio = Stdio::Fds([File::open("/dev/null")?.into(), writer.try_clone()?, writer]);
        let running = sandbox::launch(self.settings, &policy, run, launch).await?;
        let (outcome, output) =
            tokio::try_join!(running.wait(), last_words(pipe::Receiver::from_owned_fd(reader.into())?))?;
        if !outcome.status.success() {
            let refused = outcome
                .refused
                .iter()
                .map(|refusal| format!("\nrefused {}: {}", refusal.target, refusal.reason));
            let said = output + &refused.take(3).collect::<String>();
            bail!("{}\n  {}", outcome.status, said.replace('\n', "\n  "));
        }
        Ok(outcome)
    }
}

impl Drop for Workshop<'_> {
    fn drop(&mut self) {
        let _ = files::remove_tree(&self.scratch);
    }
}

async fn last_words(stream: pipe::Receiver) -> Result<String> {
    let said = tail(stream, TAIL).await;
    // npm's log goes with the job's home.
    Ok(text::last_lines(
        &String::from_iter(said.split_inclusive('\n').filter(|line| !line.contains("/_logs/"))),
        8,
    ))
}

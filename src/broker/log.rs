//! What sandboxes reached and were refused: JSON lines, in a file that launchers share.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rev_lines::RawRevLines;
use serde::{Deserialize, Serialize};

use crate::base::{Context, Result, clock, files, locked};

const VERSION: u32 = 1;
/// A file this large replaces the older one beside it, and a new one is begun.
const FILE_LIMIT: u64 = 16 << 20;
const READ_SIZE: usize = 32 << 10;
/// The same outcome for the same target is written once in this long.
const REPEAT_AFTER: Duration = Duration::from_secs(60);
/// How many targets are remembered for that, and for the closing report.
const TARGET_LIMIT: usize = 1024;

#[derive(Debug, Clone)]
pub struct Log {
    pub path: PathBuf,
    pub run: String,
    pub profile: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub version: u32,
    /// Seconds since 1970.
    pub time: u64,
    pub run: String,
    pub profile: String,
    /// `HOST:PORT`. Paths, headers and bodies are never logged.
    pub target: String,
    pub outcome: Outcome,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Allowed,
    Refused,
    /// Allowed, but it did not answer.
    Failed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub target: String,
    pub reason: String,
    /// What the user can do to allow it.
    pub fix: Option<String>,
    pub count: u64,
}

/// The last `count` entries at `path` that are `wanted`, oldest first. No more of it is read than
/// holds them. A torn line, or one of another version, is passed over.
pub fn last(path: &Path, count: usize, wanted: impl Fn(&Entry) -> bool) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for path in [path.to_owned(), older(path)] {
        let attempt = || format!("cannot read {}", path.display());
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            file => file.context(attempt)?,
        };
        for line in RawRevLines::with_capacity(READ_SIZE, file) {
            if entries.len() == count {
                break;
            }
            let entry = serde_json::from_slice(&line.context(attempt)?).ok();
            entries.extend(entry.filter(|entry: &Entry| entry.version == VERSION && wanted(entry)));
        }
    }
    entries.reverse();
    Ok(entries)
}

fn older(path: &Path) -> PathBuf {
    path.with_added_extension("old")
}

/// One broker's record of its connections.
pub(super) struct Record {
    log: Option<Log>,
    written: Mutex<HashMap<(String, Outcome), Instant>>,
    refused: Mutex<Vec<Refusal>>,
}

impl Record {
    pub fn new(log: Option<Log>) -> Self {
        Self { log, written: Mutex::default(), refused: Mutex::default() }
    }

    pub fn refused(&self) -> Vec<Refusal> {
        locked(&self.refused).clone()
    }

    pub fn refuse(&self, target: &str, reason: &str, fix: Option<&str>) {
        let mut refused = locked(&self.refused);
        if let Some(earlier) = refused.iter_mut().find(|earlier| earlier.target == target) {
            earlier.count += 1;
        } else if refused.len() < TARGET_LIMIT {
            refused.push(Refusal {
                target: target.into(),
                reason: reason.into(),
                fix: fix.map(Into::into),
                count: 1,
            });
        }
        self.add(target, Outcome::Refused, reason);
    }

    pub fn add(&self, target: &str, outcome: Outcome, reason: &str) {
        let Some(log) = &self.log else { return };
        let mut written = locked(&self.written);
        let key = (target.to_owned(), outcome);
        if written.get(&key).is_some_and(|last| last.elapsed() < REPEAT_AFTER) {
            return;
        }
        if written.len() >= TARGET_LIMIT {
            written.clear();
        }
        written.insert(key, Instant::now());
        let entry = Entry {
            version: VERSION,
            time: clock::seconds(),
            run: log.run.clone(),
            profile: log.profile.clone(),
            target: target.to_owned(),
            outcome,
            reason: reason.to_owned(),
        };
        if let Err(error) = append(&log.path, &entry) {
            tracing::warn!("cannot write {}: {error}", log.path.display());
        }
    }
}

fn append(path: &Path, entry: &Entry) -> Result<()> {
    path.parent().map(files::create_private_dir).transpose()?;
    let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    // One write, so that launchers do not interleave.
    file.write_all(format!("{}\n", serde_json::to_string(entry)?).as_bytes())?;
    let own = file.metadata()?;
    // Another launcher may be turning the file over too, or may just have.
    if own.len() >= FILE_LIMIT && file.try_lock().is_ok() && path.metadata()?.ino() == own.ino() {
        std::fs::rename(path, older(path))?;
    }
    Ok(())
}

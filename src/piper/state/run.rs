//! One agent's run, and the result that a writer leaves.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Scope;
use crate::base::{clock, random_hex};
use crate::git::work::Oid;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    pub role: Role,
    /// The first line of its prompt.
    pub title: String,
    pub scope: Scope,
    pub profile: String,
    pub state: RunState,
    /// Why it failed or was stopped.
    pub reason: Option<String>,
    /// What it is doing now.
    pub step: String,
    pub usage: Usage,
    /// Seconds since 1970.
    pub started: Option<u64>,
    pub ended: Option<u64>,
    /// The result whose work it starts from.
    pub continues: Option<String>,
    /// The bench that it holds until its files have been collected.
    pub bench: Option<usize>,
    /// Set once the bench is ready. From then on the bench may hold work.
    pub origin: Option<Origin>,
    pub result: Option<RunResult>,
    /// Whether it came from older state, where Piper has already heard of it.
    pub imported: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Reader,
    Writer,
    Reviewer,
    /// No agent: a merge that met conflicts, waiting as a result for a writer to continue.
    Merge,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Queued,
    Starting,
    Running,
    Cancelling,
    Cancelled,
    Interrupted,
    Completed,
    Failed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub tokens: u64,
    /// US dollars, as Pi prices them.
    pub cost: f64,
}

/// What a writer's files are measured against.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The change's head when it started.
    pub head: Oid,
    /// The commit that it merges into that head, when it resolves a moved base.
    pub merging: Option<Oid>,
    /// The files that it found with conflict markers.
    pub conflicts: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunResult {
    pub id: String,
    pub commit: Oid,
    pub state: ResultState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResultState {
    Pending,
    Integrated,
    /// A later result took over its work.
    Superseded,
    Discarded,
}

impl Run {
    pub fn new(role: Role, title: String, scope: Scope, profile: String) -> Self {
        Self {
            id: format!("run-{}", random_hex(12)),
            role,
            title,
            scope,
            profile,
            state: RunState::Queued,
            reason: None,
            step: String::new(),
            usage: Usage::default(),
            started: None,
            ended: None,
            continues: None,
            bench: None,
            origin: None,
            result: None,
            imported: false,
        }
    }

    /// Known from the start, so that collecting the work twice gives one result.
    pub fn result_id(&self) -> String {
        self.id.replacen("run-", "result-", 1)
    }

    pub fn keep(&mut self, commit: Oid) {
        self.result = Some(RunResult { id: self.result_id(), commit, state: ResultState::Pending });
    }

    pub fn pending(&self) -> Option<&RunResult> {
        self.result.as_ref().filter(|result| result.state == ResultState::Pending)
    }

    pub fn is_active(&self) -> bool {
        self.state == RunState::Queued || self.has_process()
    }

    pub fn has_process(&self) -> bool {
        matches!(self.state, RunState::Starting | RunState::Running | RunState::Cancelling)
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.role == Role::Writer || other.role == Role::Writer) && self.scope.overlaps(&other.scope)
    }

    /// A queued run ends at once. One with a process ends when that is gone.
    pub fn cancel(&mut self, reason: &str) {
        match self.state {
            RunState::Queued => self.end(RunState::Cancelled, Some(reason.into())),
            RunState::Starting | RunState::Running => {
                (self.state, self.reason) = (RunState::Cancelling, Some(reason.into()));
            }
            _ => {}
        }
    }

    pub fn end(&mut self, state: RunState, reason: Option<String>) {
        (self.state, self.reason, self.ended) = (state, reason, Some(clock::seconds()));
        self.step.clear();
    }

    pub fn seconds(&self) -> u64 {
        self.started.map_or(0, |started| self.ended.unwrap_or_else(clock::seconds).saturating_sub(started))
    }
}

impl Usage {
    /// The figures come from a sandbox: nothing that it says can lower a total.
    pub fn add(&mut self, tokens: u64, cost: f64) {
        self.tokens = self.tokens.saturating_add(tokens);
        self.cost += if cost.is_finite() { cost.clamp(0.0, 1e9) } else { 0.0 };
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tokens {
            tokens @ ..1000 => write!(f, "{tokens} tok ${:.2}", self.cost),
            tokens => write!(f, "{:.1}k tok ${:.2}", tokens as f64 / 1000.0, self.cost),
        }
    }
}

/// These are shown as they are stored.
macro_rules! display_as_word {
    ($($name:ty),+) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&format!("{self:?}").to_lowercase())
            }
        }
    )+};
}
display_as_word!(Role, RunState, ResultState);

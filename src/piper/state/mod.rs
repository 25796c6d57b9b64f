//! A change as it is saved, and its transitions. Nothing here touches a file or a process.

pub mod brief;
mod gates;
mod run;
pub mod scope;
#[cfg(test)]
pub(super) mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

pub use brief::{Brief, Plan, Revised};
pub use gates::{CheckResult, Delivery, Findings, Review, Step, Verdict};
pub use run::{Origin, ResultState, Role, Run, RunResult, RunState, Usage};
pub use scope::Scope;
use serde::{Deserialize, Serialize};

use super::Mode;
use crate::bail;
use crate::base::{Error, Result, clock};
use crate::git::work::Oid;

/// Versions 1 and 2 are those of the older tools: see `migrate`.
pub const VERSION: u64 = 3;
pub const DEFAULT_WORKERS: usize = 2;
pub const MOST_WORKERS: usize = 4;
const MOST_QUEUED: usize = 64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub version: u64,
    pub id: String,
    /// Seconds since 1970.
    pub created: u64,
    /// The checkout, or the plain directory, where it was started.
    #[serde(with = "crate::base::json_path")]
    pub directory: PathBuf,
    pub mode: Mode,
    pub max_workers: usize,
    pub max_cost: Option<f64>,
    /// `None` outside git.
    pub branch: Option<Branch>,
    pub brief: Revised<Brief>,
    pub plan: Revised<Plan>,
    pub piper_usage: Usage,
    pub runs: Vec<Run>,
    pub checks: BTreeMap<String, CheckResult>,
    /// Once a review has been asked for, no delivery can skip it.
    pub review_required: bool,
    pub review: Option<Review>,
    pub delivery: Option<Delivery>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Branch {
    pub name: String,
    #[serde(with = "crate::base::json_path")]
    pub worktree: PathBuf,
    #[serde(with = "crate::base::json_path")]
    pub common_dir: PathBuf,
    pub base: String,
    /// The newest commit of the base that `head` contains.
    pub base_commit: Oid,
    pub head: Oid,
    /// The commit that the worktree is known to hold, or `None` if it has to be made. `head` is saved
    /// first and the worktree follows, so a difference between the two is a step to finish.
    pub checked_out: Option<Oid>,
}

impl Change {
    pub fn new(id: String, directory: PathBuf, mode: Mode, branch: Option<Branch>) -> Self {
        Self {
            version: VERSION,
            id,
            created: clock::seconds(),
            directory,
            mode,
            max_workers: DEFAULT_WORKERS,
            max_cost: None,
            branch,
            brief: Revised::default(),
            plan: Revised::default(),
            piper_usage: Usage::default(),
            runs: Vec::new(),
            checks: BTreeMap::new(),
            review_required: false,
            review: None,
            delivery: None,
        }
    }

    pub fn branch(&self) -> Result<&Branch> {
        self.branch.as_ref().ok_or_else(outside_git)
    }

    pub fn branch_mut(&mut self) -> Result<&mut Branch> {
        self.branch.as_mut().ok_or_else(outside_git)
    }

    /// Where Piper and the readers work.
    pub fn workspace(&self) -> &PathBuf {
        self.branch.as_ref().map_or(&self.directory, |branch| &branch.worktree)
    }

    pub fn run(&self, id: &str) -> Result<&Run> {
        self.runs.iter().find(|run| run.id == id).ok_or_else(|| unknown("run", id))
    }

    pub fn run_mut(&mut self, id: &str) -> Result<&mut Run> {
        self.runs.iter_mut().find(|run| run.id == id).ok_or_else(|| unknown("run", id))
    }

    /// The one run whose ID begins as the user typed it, with or without `run-`.
    pub fn find_run(&self, typed: &str) -> Result<&Run> {
        let start = format!("run-{}", typed.trim_start_matches("run-"));
        let mut found = self.runs.iter().filter(|run| run.id.starts_with(&start));
        match (found.next(), found.next()) {
            (Some(one), Some(other)) => bail!("`{typed}` could be {} or {}", one.id, other.id),
            (run, _) => run.ok_or_else(|| unknown("run", typed)),
        }
    }

    /// The result `id` and the run that left it.
    pub fn result(&self, id: &str) -> Result<(&Run, &RunResult)> {
        let mut results = self.runs.iter().filter_map(|run| Some((run, run.result.as_ref()?)));
        results.find(|(_, result)| result.id == id).ok_or_else(|| unknown("result", id))
    }

    /// As [`Change::result`], for one that is still to be decided and that no run is continuing.
    pub fn open_result(&self, id: &str) -> Result<(&Run, &RunResult)> {
        let (run, result) = self.result(id)?;
        if result.state != ResultState::Pending {
            bail!("{id} is already {}", result.state);
        }
        if let Some(other) =
            self.runs.iter().find(|run| run.is_active() && run.continues.as_deref() == Some(id))
        {
            bail!("{} is continuing {id}", other.id; "wait for its result, or cancel it");
        }
        Ok((run, result))
    }

    /// The run whose work would be the result `id`, had collecting it not failed.
    pub fn uncollected(&self, id: &str) -> Option<&Run> {
        self.runs.iter().find(|run| !run.is_active() && run.bench.is_some() && run.result_id() == id)
    }

    pub fn decide(&mut self, id: &str, state: ResultState) -> Result<()> {
        let run = self.open_result(id)?.0.id.clone();
        self.run_mut(&run)?.result.iter_mut().for_each(|result| result.state = state);
        Ok(())
    }

    pub fn usage(&self) -> Usage {
        self.runs.iter().fold(self.piper_usage, |mut total, run| {
            total.add(run.usage.tokens, run.usage.cost);
            total
        })
    }

    pub fn require_budget(&self) -> Result<()> {
        match (self.max_cost, self.usage().cost) {
            (Some(budget), cost) if cost >= budget => bail!(
                "{} has cost ${cost:.2}, which reaches its budget of ${budget:.2}", self.id;
                "all work is saved; go on with `piedpiper --resume {} --max-cost DOLLARS`", self.id
            ),
            _ => Ok(()),
        }
    }

    pub fn enqueue(&mut self, mut run: Run) -> Result<()> {
        self.require_budget()?;
        if run.role == Role::Writer {
            self.branch()?;
        }
        if self.runs.iter().filter(|run| run.state == RunState::Queued).count() >= MOST_QUEUED {
            bail!("{MOST_QUEUED} runs are already queued"; "wait for some to finish");
        }
        if let Some(result) = &run.continues {
            if run.role != Role::Writer {
                bail!("only a writer can continue a result"; "a reader can read the result's diff file");
            }
            run.scope = run.scope.union(&self.open_result(result)?.0.scope);
        }
        self.runs.push(run);
        Ok(())
    }

    /// The oldest queued run that has a free slot and no conflict.
    pub fn next_to_start(&self) -> Option<&Run> {
        let busy: Vec<_> = self.runs.iter().filter(|run| run.has_process()).collect();
        let mut queued = self.runs.iter().filter(|run| run.state == RunState::Queued);
        queued
            .find(|run| busy.len() < self.max_workers && !busy.iter().any(|other| run.conflicts_with(other)))
    }

    pub fn held_benches(&self) -> BTreeSet<usize> {
        self.runs.iter().filter_map(|run| run.bench).collect()
    }

    /// Gives the next run its slot, and a writer its bench: one of the `warm` ones if it can.
    pub fn start_next(&mut self, warm: &[usize]) -> Option<Run> {
        let id = self.next_to_start()?.id.clone();
        let held = self.held_benches();
        let run = self.run_mut(&id).ok()?;
        (run.state, run.started) = (RunState::Starting, Some(clock::seconds()));
        run.bench = warm
            .iter()
            .copied()
            .chain(0..)
            .find(|bench| !held.contains(bench))
            .filter(|_| run.role == Role::Writer);
        Some(run.clone())
    }

    /// Frees a writer's bench. Its `commit` takes over from the result that it continued.
    pub fn collect(&mut self, id: &str, commit: Option<Oid>) -> Result<()> {
        let run = self.run_mut(id)?;
        run.bench = None;
        let Some(commit) = commit else { return Ok(()) };
        run.keep(commit);
        let continued = run.continues.clone();
        for result in self.runs.iter_mut().filter_map(|run| run.result.as_mut()) {
            if Some(&result.id) == continued.as_ref() && result.state == ResultState::Pending {
                result.state = ResultState::Superseded;
            }
        }
        Ok(())
    }

    /// Before an orderly exit: queued runs are interrupted, and the others told to stop.
    pub fn stop_all(&mut self, reason: &str) {
        for run in &mut self.runs {
            match run.state {
                RunState::Queued => run.end(RunState::Interrupted, Some(reason.into())),
                _ => run.cancel(reason),
            }
        }
    }

    /// After a crash: whatever was active has lost its process, and is not started again.
    pub fn interrupt_all(&mut self) {
        for run in self.runs.iter_mut().filter(|run| run.is_active()) {
            run.end(RunState::Interrupted, Some("piedpiper stopped before it had finished".into()));
        }
    }
}

pub(super) fn outside_git() -> Error {
    Error::new("this change is outside git, so it has no writers, checks or delivery")
        .hint("start piedpiper in a git repository for those")
}

fn unknown(kind: &str, id: &str) -> Error {
    Error::new(format!("this change has no {kind} `{}`", super::clip(id, 80)))
}

//! The change's branch and worktree. Everything here blocks.

mod base;
mod results;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

pub use base::plan_branch;

use super::bench::Bench;
use super::config::Config;
use super::ledger::Ledger;
use super::recipe::Recipe;
use super::state::{Branch, Change, MOST_WORKERS};
use super::{locked, some_of};
use crate::bail;
use crate::base::{Result, Settings};
use crate::git::work::{Oid, Repo, Worktree};

pub struct Feature {
    pub repo: Repo,
    pub ledger: Arc<Ledger>,
    config: Config,
    /// The recipe, and the base commit that it was read from.
    recipe: Mutex<Option<(Oid, Arc<Recipe>)>>,
    benches: Mutex<BTreeMap<String, Arc<Bench>>>,
    /// Held while the head moves or is delivered.
    turn: Mutex<()>,
}

/// Where a change keeps its commits from git's garbage collector.
pub fn refs(change: &str) -> String {
    format!("refs/piedpiper/{change}")
}

impl Feature {
    /// Opens the repository, and finishes whatever was being done to the worktree.
    pub fn open(ledger: Arc<Ledger>, config: Config) -> Result<Self> {
        let (root, branch) = ledger.read(|change| (change.directory.clone(), change.branch().cloned()));
        let branch = branch?;
        if !branch.common_dir.is_dir() {
            bail!("the repository {} is gone", branch.common_dir.display(); "move it back to resume this change");
        }
        let repo = Repo::open(root, branch.common_dir)?;
        let feature = Self {
            repo,
            ledger,
            config,
            recipe: Mutex::default(),
            benches: Mutex::default(),
            turn: Mutex::default(),
        };
        feature.follow()?;
        Ok(feature)
    }

    pub fn branch(&self) -> Result<Branch> {
        self.ledger.read(|change| change.branch().cloned())
    }

    fn private_ref(&self, name: &str) -> String {
        format!("{}/{name}", refs(&self.ledger.store.id))
    }

    pub fn recipe(&self) -> Result<Arc<Recipe>> {
        let base = self.branch()?.base_commit;
        let mut cached = locked(&self.recipe);
        match &*cached {
            Some((commit, recipe)) if *commit == base => Ok(recipe.clone()),
            _ => {
                let recipe = Arc::new(Recipe::at(&self.config, &self.repo, &base)?);
                Ok(cached.insert((base, recipe)).1.clone())
            }
        }
    }

    fn named_bench(&self, name: String) -> Arc<Bench> {
        let directory = self.ledger.store.benches().join(&name);
        locked(&self.benches)
            .entry(name)
            .or_insert_with(|| Arc::new(Bench::new(&self.repo, &directory)))
            .clone()
    }

    pub fn bench(&self, number: usize) -> Arc<Bench> {
        self.named_bench(format!("worker-{number}"))
    }

    /// No Worker is ever given this one.
    pub fn verify_bench(&self) -> Arc<Bench> {
        self.named_bench("verify".into())
    }

    /// Gets a writer's bench ready ahead of need, if it is free and still `wanted`.
    pub fn warm(&self, number: usize, settings: &Settings, wanted: impl FnOnce() -> bool) -> Result<()> {
        let free = || wanted() && !self.ledger.read(Change::held_benches).contains(&number);
        self.bench(number).warm(&self.branch()?.head, &*self.recipe()?, settings, free)
    }

    pub fn warm_benches(&self) -> Vec<usize> {
        (0..MOST_WORKERS).filter(|number| self.bench(*number).is_warm()).collect()
    }

    /// Returns once no git is at work.
    pub fn rest(&self) {
        drop(self.turn());
        self.benches().iter().for_each(|bench| bench.rest());
    }

    pub fn benches(&self) -> Vec<Arc<Bench>> {
        locked(&self.benches).values().cloned().collect()
    }

    pub fn turn(&self) -> MutexGuard<'_, ()> {
        locked(&self.turn)
    }

    /// Brings the branch and the worktree to the saved head.
    fn follow(&self) -> Result<Worktree> {
        let Branch { name, worktree: place, head, checked_out, .. } = self.branch()?;
        let worktree = if checked_out.is_some() && place.is_dir() {
            Worktree::open(&self.repo, &place)?
        } else {
            if self.repo.commit_of(&format!("refs/heads/{name}"))?.is_none() {
                self.repo.set_ref(&format!("refs/heads/{name}"), &head)?;
            }
            Worktree::create(&self.repo, &place, &name)?
        };
        if let Some(old) = checked_out.as_ref().filter(|old| **old != head) {
            worktree.unlock(&name)?;
            worktree.advance(old, &head)?;
        }
        if checked_out.as_ref() != Some(&head) {
            self.ledger.commit(|change| change.branch_mut().map(|branch| branch.checked_out = Some(head)))?;
        }
        Ok(worktree)
    }

    /// The branch, with a clean worktree and whatever the user has committed there.
    pub fn settle(&self, _turn: &MutexGuard<()>) -> Result<Branch> {
        let status = self.follow()?.status()?;
        let Branch { name, worktree, head, .. } = self.branch()?;
        if status.branch != name {
            bail!("{} is no longer on {name}", worktree.display(); "the user must run `git switch {name}` there");
        }
        if !status.dirty.is_empty() {
            bail!(
                "{} has uncommitted changes: {}", worktree.display(), some_of(&status.dirty);
                "the user must commit or remove them"
            );
        }
        if status.head != head {
            self.move_head(&status.head, |change| {
                change.branch_mut().map(|branch| branch.checked_out = Some(status.head.clone()))
            })?;
        }
        self.branch()
    }

    /// Saves the new head together with `decide`, in one step. The worktree follows.
    fn move_head(&self, head: &str, decide: impl FnOnce(&mut Change) -> Result<()>) -> Result<()> {
        self.repo.set_ref(&self.private_ref("head"), head)?;
        let base = self.repo.commit_of(&self.private_ref("base"))?;
        let old = self.branch()?.base_commit;
        let base_commit = match base.map(|base| self.repo.merge_base(head, &base)).transpose()?.flatten() {
            // A head that still holds a rewritten base's old commits keeps its old base, for `catch_up` to see.
            Some(new) if self.repo.is_ancestor(&old, &new)? || !self.repo.is_ancestor(&old, head)? => new,
            _ => old,
        };
        self.ledger.commit(|change| {
            decide(change)?;
            let branch = change.branch_mut()?;
            branch.head = head.into();
            branch.base_commit = base_commit;
            Ok(())
        })?;
        self.follow().map(drop)
    }
}

//! Going back to a checkpoint.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::capture::{self, Purpose};
use super::changes::{self, Change};
use super::shared_refs::SharedRefs;
use super::snapshot::Snapshot;
use super::store::{Checkpoint, Id, Store};
use super::worktrees::Others;
use super::{oversize, restore};
use crate::base::files::{self, within};
use crate::base::{Context, Result, Settings, text};
use crate::{bail, sandbox};

const JOURNAL: &str = "unfinished-undo-1";

/// Exists from an undo's first change to the project until its last.
#[derive(Serialize, Deserialize)]
struct Journal {
    target: Id,
    paths: Vec<OsString>,
    /// The checkpoint of what the undo replaces.
    replaced: Id,
}

pub struct Undo {
    pub checkpoint: Checkpoint,
    /// What would be reversed, as things stood when this was made.
    pub changes: Vec<Change>,
    /// What the checkpoint does not hold, and the undo does not touch.
    pub left_out: Vec<OsString>,
    /// What the checkpoint does not hold, and has since been deleted or moved.
    pub gone: Vec<OsString>,
    /// The branches that stay where they are, because other worktrees have them checked out.
    pub kept_branches: Vec<PathBuf>,
    /// The refs that would go back although their files are shared, and so are not among the changes.
    pub refs: Vec<OsString>,
    /// The files that are too large to checkpoint and would be overwritten, with the names that they get.
    pub renames: Vec<(OsString, OsString)>,
    /// If this finishes an undo that was interrupted, the checkpoint that that one took.
    pub resumes: Option<Id>,
    pub project: PathBuf,
    /// Relative to the project. If empty, everything is restored.
    paths: Vec<OsString>,
    then: Snapshot,
}

impl Undo {
    /// `paths` are absolute. With neither them nor `id`, an interrupted undo is taken up again.
    pub fn plan(settings: &Settings, store: &Store, id: Option<Id>, paths: &[PathBuf]) -> Result<Self> {
        refuse_while_written(settings, &store.project)?;
        let relative = |path: &PathBuf| -> Result<OsString> {
            let outside = || format!("{} is not in the project {}", path.display(), store.project.display());
            Ok(path.strip_prefix(&store.project).map_err(|_| crate::base::Error::new(outside()))?.into())
        };
        let paths: Vec<_> = paths.iter().map(relative).collect::<Result<_>>()?;
        let journal =
            std::fs::read(store.path.join(JOURNAL)).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok());
        let journal = journal.filter(|journal: &Journal| {
            id.is_none_or(|id| id == journal.target)
                && (paths.is_empty() && id.is_none() || paths == journal.paths)
        });
        let (id, paths, resumes) = journal.map_or((id, paths, None), |journal| {
            (Some(journal.target), journal.paths, Some(journal.replaced))
        });

        let checkpoint = store.choose(id)?;
        let then = store.read(checkpoint.id)?;
        let now = capture::capture(store, Purpose::Compare(&then))?.snapshot;
        let stays =
            |path: &OsString| now.oversize.contains_key(path) && !oversize::is_in_the_way(path, &then);
        for path in &paths {
            let (shown, id) = (text::quoted(path), checkpoint.id);
            if then.leaves_out(path) || now.leaves_out(path) || stays(path) {
                bail!(
                    "checkpoint {id} does not hold {shown}: it is in an ignored directory, is too large, or cannot be read"
                );
            } else if resumes.is_none()
                && !then.nodes.contains_key(path)
                && !now.nodes.contains_key(path)
                && !now.oversize.contains_key(path)
            {
                bail!("{shown} is neither in checkpoint {id} nor in the project");
            }
        }
        let others = Others::of(settings, store, &then);
        let unheld = then.left_out.keys().chain(now.left_out.keys().filter(|path| !then.leaves_out(path)));
        let (left_out, gone) = unheld
            .chain(now.oversize.keys().filter(|path| stays(path)))
            .filter(|path| Path::new(path).is_relative())
            .cloned()
            .partition(|path| now.leaves_out(path) || stays(path));
        let mut undo = Self {
            left_out,
            gone,
            kept_branches: others.branches().to_vec(),
            project: store.project.clone(),
            changes: Vec::new(),
            refs: Vec::new(),
            renames: Vec::new(),
            checkpoint,
            resumes,
            paths,
            then,
        };
        let (shared, refs) = undo.shared_refs(store, &others).unzip();
        undo.refs = refs.unwrap_or_default();
        undo.changes = undo.changes_in(&now, &others, shared.as_ref());
        undo.renames = oversize::new_names(&undo.project, &undo.then, &undo.changes);
        Ok(undo)
    }

    fn shared_refs(&self, store: &Store, others: &Others) -> Option<(SharedRefs, Vec<OsString>)> {
        let common_dir = others.common_dir()?;
        SharedRefs::find(store, &self.then, others).filter(|(shared, _)| {
            let file = common_dir.join(shared.main_file());
            let is_chosen =
                |chosen| file.strip_prefix(&self.project).is_ok_and(|file| file.starts_with(chosen));
            self.paths.is_empty() || self.paths.iter().any(is_chosen)
        })
    }

    fn changes_in(&self, now: &Snapshot, others: &Others, shared: Option<&SharedRefs>) -> Vec<Change> {
        let is_merged = |change: &Change| {
            shared.zip(others.common_dir()).is_some_and(|(shared, common_dir)| {
                self.project.join(&change.path).strip_prefix(common_dir).is_ok_and(|path| shared.cover(path))
            })
        };
        let is_chosen = |change: &Change| {
            let (path, needs_directory) =
                (Path::new(&change.path), change.then.is_some_and(|then| then.is_dir()));
            let is_missing = needs_directory && change.now.is_none_or(|now| !now.is_dir());
            let leads_to = |chosen: &Path| {
                is_missing && chosen.starts_with(path) && self.then.nodes.contains_key(chosen.as_os_str())
            };
            self.paths.is_empty()
                || self.paths.iter().map(Path::new).any(|chosen| path.starts_with(chosen) || leads_to(chosen))
        };
        changes::between(&self.then, now)
            .into_iter()
            .filter(|change| is_chosen(change) && !others.keep(change) && !is_merged(change))
            .filter(|change| !change.is_oversize || oversize::is_in_the_way(&change.path, &self.then))
            .collect()
    }

    /// Checkpoints the present, restores, and returns the checkpoint that reverses this.
    pub fn apply(self, settings: &Settings) -> Result<Id> {
        let store = Store::open(settings, &self.project)?;
        refuse_while_written(settings, &self.project)?;
        // It may have been tidied away since the preview.
        store.choose(Some(self.checkpoint.id))?;
        let others = Others::of(settings, &store, &self.then);
        others.unpack_branches()?;
        // The user may have gone on editing while they read the preview.
        let now = capture::capture(&store, Purpose::Undo(self.checkpoint.id, &self.then))
            .context(|| "nothing was undone, because the present state cannot be checkpointed")?;
        let journal = Journal {
            target: self.checkpoint.id,
            paths: self.paths.clone(),
            replaced: self.resumes.unwrap_or(now.id),
        };
        files::write_atomic(&store.path.join(JOURNAL), postcard::to_stdvec(&journal)?)?;
        let shared = self.shared_refs(&store, &others).map(|(shared, _)| shared);
        let changes = self.changes_in(&now.snapshot, &others, shared.as_ref());
        restore::restore(
            &store,
            &self.then,
            &changes,
            &oversize::new_names(&self.project, &self.then, &changes),
        )?;
        shared.iter().try_for_each(|shared| shared.merge(&store, &others))?;
        forget_unfinished(&store)?;
        Ok(journal.replaced)
    }
}

pub fn forget_unfinished(store: &Store) -> Result<()> {
    files::remove_tree(&store.path.join(JOURNAL))
}

fn refuse_while_written(settings: &Settings, project: &Path) -> Result<()> {
    let overlaps = |path: &Path| within(path, project) || within(project, path);
    let is_writer = |run: &sandbox::RunInfo| match run.engine {
        crate::profile::Engine::Host => within(&run.project, project),
        _ => run.writable.iter().any(|path| overlaps(&path.0)),
    };
    match sandbox::running(settings)?.into_iter().find(is_writer) {
        Some(run) => {
            bail!("a `{}` launch (process {}) can write this project", run.profile, run.pid; "end it first; `pis ps` lists it")
        }
        None => Ok(()),
    }
}

//! One project's checkpoints: a bare git repository in the data directory.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytesize::ByteSize;
use serde::Serialize;

use super::snapshot::{NOTES, Snapshot};
use crate::bail;
use crate::base::{Context, Project, Result, Settings, files, text};
use crate::git::{Git, config};

const DEFAULT_SPACE: ByteSize = ByteSize::gib(10);
pub const REFS: &str = "refs/checkpoints";
pub const LOCK: &str = "lock";
/// How the description of a checkpoint that an undo took begins. A launch's begins with `before`.
pub const UNDO_MARK: &str = "replaced by undoing to";

/// Checkpoints are numbered from 1 in each project.
pub type Id = u64;

#[derive(Debug, Clone, Serialize)]
pub struct Checkpoint {
    pub id: Id,
    /// Seconds since 1970.
    pub time: u64,
    pub description: String,
}

/// Locked for as long as this lives.
pub struct Store {
    pub project: PathBuf,
    pub(super) home: PathBuf,
    pub(super) path: PathBuf,
    /// The most bytes that the store keeps.
    pub(super) space: u64,
    pub(super) git: Git,
    _lock: File,
}

pub fn root(settings: &Settings) -> PathBuf {
    settings.data_dir.join("checkpoints")
}

impl Store {
    /// The store of `directory`, or of the nearest directory above it that has checkpoints.
    pub fn find(settings: &Settings, directory: &Path) -> Result<Option<Self>> {
        let has_some = |project: &&Path| {
            ids(&root(settings).join(Project::at(project).key)).is_ok_and(|ids| !ids.is_empty())
        };
        directory.ancestors().find(has_some).map(|project| Self::open(settings, project)).transpose()
    }

    /// A directory above the project in which a launch was checkpointed later than any here.
    pub fn overtaken_by(&self, settings: &Settings) -> Option<&Path> {
        let last_used = |project: &Path| {
            let store = root(settings).join(Project::at(project).key);
            reference(&store, ids(&store).ok()?.pop()?).metadata().ok()?.modified().ok()
        };
        let own = last_used(&self.project);
        self.project.ancestors().skip(1).find(|above| last_used(above) > own)
    }

    pub fn open(settings: &Settings, project: &Path) -> Result<Self> {
        let store = Self::lock(settings, root(settings).join(Project::at(project).key))?;
        // The lock's age says when the project was last used.
        store._lock.set_modified(SystemTime::now())?;
        Ok(Self { project: project.to_owned(), ..store })
    }

    /// The store at `path`, whatever project it is for.
    pub(super) fn lock(settings: &Settings, path: PathBuf) -> Result<Self> {
        let space = settings.get("PIS_CHECKPOINT_SPACE").map(|value| {
            let size =
                value.text.to_string_lossy().trim().parse::<ByteSize>().map_err(crate::base::Error::new);
            size.context(|| &value.origin).hint(|| "write a size, such as 20GiB")
        });
        let space = space.transpose()?.unwrap_or(DEFAULT_SPACE).0;
        let lock = loop {
            files::create_private_dir(&path)?;
            let lock = File::options().append(true).create(true).open(path.join(LOCK));
            let lock = lock
                .and_then(|lock| lock.lock().map(|()| lock))
                .context(|| format!("cannot lock {}", path.display()))?;
            // `pis gc` may have removed the store during the wait.
            if std::os::unix::fs::MetadataExt::nlink(&lock.metadata()?) > 0 {
                break lock;
            }
        };
        create_repository(&path, "")?;
        // These guard a checkout, and git makes none from here.
        let git = Git::at(&path)
            .isolated()
            .git_dir(&path)
            .config("core.protectNTFS", "false")
            .config("core.protectHFS", "false");
        Ok(Self { project: PathBuf::new(), home: settings.home.clone(), path, space, git, _lock: lock })
    }

    /// In ascending order.
    pub fn ids(&self) -> Result<Vec<Id>> {
        ids(&self.path)
    }

    /// The oldest first.
    pub fn list(&self) -> Result<Vec<Checkpoint>> {
        let text = self.git.text([
            "for-each-ref",
            "--format=%(refname:lstrip=2) %(committerdate:unix) %(subject)",
            REFS,
        ])?;
        let parse = |line: &str| {
            let mut words = line.splitn(3, ' ');
            Some(Checkpoint {
                id: words.next()?.parse().ok()?,
                time: words.next()?.parse().ok()?,
                description: words.next()?.into(),
            })
        };
        let mut checkpoints: Vec<_> = text.lines().filter_map(parse).collect();
        checkpoints.sort_by_key(|checkpoint| checkpoint.id);
        Ok(checkpoints)
    }

    /// The checkpoint `id`, or else the last launch's.
    pub fn choose(&self, id: Option<Id>) -> Result<Checkpoint> {
        let is_meant = |checkpoint: &Checkpoint| {
            id.map_or(!checkpoint.description.starts_with(UNDO_MARK), |id| id == checkpoint.id)
        };
        match (self.list()?.into_iter().rfind(is_meant), id) {
            (Some(checkpoint), _) => Ok(checkpoint),
            (None, Some(id)) => bail!("this project has no checkpoint {id}"; "`pis checkpoints` lists them"),
            (None, None) => bail!("no launch's checkpoint is left"; "name one from `pis checkpoints`"),
        }
    }

    pub(super) fn read(&self, id: Id) -> Result<Snapshot> {
        let read = || {
            let listing = self.git.run(["ls-tree", "-r", "-z", &format!("{REFS}/{id}")])?;
            Snapshot::parse(&listing, &self.git.run(["cat-file", "blob", &format!("{REFS}/{id}:{NOTES}")])?)
        };
        read().context(|| format!("cannot read checkpoint {id}"))
    }

    /// What `checkpoint` holds of the file at the absolute `path`, or nothing.
    pub(super) fn file(&self, checkpoint: &Snapshot, path: &Path) -> Vec<u8> {
        let node = checkpoint.nodes.get(path.strip_prefix(&self.project).unwrap_or(path).as_os_str());
        let content = node.and_then(|node| self.git.run(["cat-file", "blob", &text::hex(&node.blob.0)]).ok());
        content.unwrap_or_default()
    }

    /// Removes what a git that was killed or ran out of space left half done.
    pub(super) fn clear_debris(&self) -> Result<()> {
        for directory in ["", "objects/pack", "refs", REFS] {
            for path in files::list(&self.path.join(directory))? {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                let is_draft =
                    ["tmp_", ".tmp", "fast_import_crash"].iter().any(|start| name.starts_with(start));
                if is_draft || name.ends_with(".lock") || name.ends_with(".keep") {
                    files::remove_tree(&path)?;
                }
            }
        }
        Ok(())
    }
}

/// The file that names a checkpoint. Its time says when the checkpoint last matched the project.
pub fn reference(store: &Path, id: Id) -> PathBuf {
    store.join(format!("{REFS}/{id}"))
}

/// Nothing packs the store's refs, so they can be listed with no subprocess.
fn ids(store: &Path) -> Result<Vec<Id>> {
    let refs = files::list(&store.join(REFS))?;
    let mut ids: Vec<_> = refs.iter().filter_map(|path| path.file_name()?.to_str()?.parse().ok()).collect();
    ids.sort_unstable();
    Ok(ids)
}

/// What [`create_repository`] needs in order to read the objects of the repository in `common_dir`.
pub fn extension_for_hash(common_dir: &Path) -> &'static str {
    let settings = config::read(&common_dir.join("config"));
    let hash = config::last(&settings, "extensions", "objectformat");
    if hash.is_some_and(|hash| hash.bytes() == b"sha256") { "objectformat = sha256" } else { "" }
}

/// Makes a bare repository at `path` unless there is one. Unlike `git init`, this gives the same
/// formats with every version of git.
pub fn create_repository(path: &Path, extensions: &str) -> Result<()> {
    if path.join("HEAD").exists() {
        return Ok(());
    }
    ["objects/pack", REFS]
        .iter()
        .try_for_each(|directory| files::create_private_dir(&path.join(directory)))?;
    let config = format!("[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\n{extensions}\n");
    files::write_atomic(&path.join("config"), config)?;
    files::write_atomic(&path.join("HEAD"), "ref: refs/heads/none\n")
}

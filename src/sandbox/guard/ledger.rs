//! What the last sweep of each root accepted.
//!
//! Moving a directory leaves the change times of its files as they were. So one run could leave
//! files where nothing reads them, and the next move them, or a repository, to where something
//! does. Such a file is old, yet the last sweep never saw it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::reach::Reach;
use crate::base::clock::Moment;
use crate::base::{Project, Result, Settings, files};

pub fn directory(settings: &Settings) -> PathBuf {
    settings.data_dir.join("swept-1")
}

/// One state of one file, wherever it is moved with its directory.
type Mark = (u64, Moment);

fn mark(metadata: &Metadata) -> Mark {
    (metadata.ino(), Moment::changed(metadata))
}

#[derive(Serialize, Deserialize)]
struct Page {
    root: OsString,
    /// From the first launch to the last sweep. No sandbox wrote a file that changed at another time.
    span: (Moment, Moment),
    accepted: BTreeSet<Mark>,
}

pub struct Ledger {
    directory: PathBuf,
    /// What this run's last sweep has let stay.
    accepted: Vec<(PathBuf, Mark)>,
}

impl Ledger {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, accepted: Vec::new() }
    }

    /// When an old file, read from `site`, may have been moved into play. For any other, long ago.
    pub fn arrival(&self, reach: &Reach, site: &Path, path: &Path, metadata: &Metadata) -> Moment {
        let above = path.ancestors().skip(1).chain(site.ancestors()).filter(|above| reach.holds(above));
        let moved = above
            .filter_map(|above| above.symlink_metadata().ok())
            .map(|found| Moment::changed(&found))
            .max();
        let is_unchecked = || reach.root_of(path).is_some_and(|root| self.is_unchecked(root, mark(metadata)));
        moved.filter(|moved| *moved >= reach.start && is_unchecked()).unwrap_or_default()
    }

    pub fn accept(&mut self, path: &Path, metadata: &Metadata) {
        self.accepted.push((path.to_owned(), mark(metadata)));
    }

    pub fn close(&self, reach: &Reach) {
        for root in reach.roots() {
            let accepted = self.accepted.iter().filter(|(path, _)| files::within(path, root));
            // With a full disk, the earlier page is the best there is.
            let _ = self.record(root, reach.start, accepted.map(|(_, mark)| *mark).collect());
        }
    }

    /// Whether an earlier sandbox may have written the file, and no sweep has accepted it since.
    fn is_unchecked(&self, root: &Path, mark: Mark) -> bool {
        let page = File::open(self.file(root)).ok().and_then(|file| read(&file));
        page.is_some_and(|page| {
            (page.span.0..=page.span.1).contains(&mark.1) && !page.accepted.contains(&mark)
        })
    }

    fn record(&self, root: &Path, start: Moment, accepted: BTreeSet<Mark>) -> Result<()> {
        let open =
            || File::options().read(true).write(true).create(true).truncate(false).open(self.file(root));
        let mut file =
            open().or_else(|_| files::create_private_dir(&self.directory).and_then(|()| Ok(open()?)))?;
        let first = read(&file).map_or(start, |page| page.span.0.min(start));
        let page = Page { root: root.into(), span: (first, Moment::now()), accepted };
        // Truncating would make the file system flush it, and a reader stops at the page's end.
        std::io::Seek::rewind(&mut file)?;
        Ok(file.write_all(&postcard::to_stdvec(&page)?)?)
    }

    fn file(&self, root: &Path) -> PathBuf {
        self.directory.join(Project::at(root).key)
    }
}

/// Leaves the file locked.
fn read(mut file: &File) -> Option<Page> {
    let mut bytes = Vec::new();
    file.lock().and_then(|()| file.read_to_end(&mut bytes)).ok()?;
    postcard::from_bytes(&bytes).ok()
}

/// For `pis gc`: drops what is recorded of directories that no longer exist, and every atlas.
pub fn forget_gone(settings: &Settings) -> Result<()> {
    files::list(&super::atlas::directory(settings))?.iter().try_for_each(|file| files::remove_tree(file))?;
    for path in files::list(&directory(settings))? {
        if File::open(&path)
            .ok()
            .and_then(|file| read(&file))
            .is_some_and(|page| !Path::new(&page.root).exists())
        {
            files::remove_tree(&path)?;
        }
    }
    Ok(())
}

//! The `.git` that a sandbox gets: its own refs, index and configuration over borrowed objects.
//! The host writes it and never reads it.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use super::Checkout;
use crate::base::{Context, Result, files};
use crate::git;

const SHA256_DIGITS: usize = 64;

impl Checkout {
    /// Puts `commit` on a branch named `work`, with the checkout's files staged. The directory
    /// holds no `.git` yet.
    pub fn lend_git(&self, commit: &str, exclude: &[String]) -> Result<()> {
        let (ours, theirs) = (self.path.join(".git"), &self.repo.common_dir);
        let mut config = "[core]\nrepositoryformatversion = 1\nfilemode = true\n[gc]\nauto = 0\n".to_owned();
        if commit.len() == SHA256_DIGITS {
            config += "[extensions]\nobjectformat = sha256\n";
        }
        if self.repo.lfs {
            config += "[filter \"lfs\"]\nprocess = git-lfs filter-process\nrequired = true\n";
        }
        let objects = git::quoted(files::resolve(&theirs.join("objects")).as_os_str().as_bytes());
        let excluded = fs::read(theirs.join("info/exclude")).unwrap_or_default();

        let write = || -> std::io::Result<()> {
            fs::create_dir(&ours)?;
            for directory in ["objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"] {
                fs::create_dir_all(ours.join(directory))?;
            }
            fs::write(ours.join("config"), &config)?;
            fs::write(ours.join("objects/info/alternates"), format!("{objects}\n"))?;
            fs::write(
                ours.join("info/exclude"),
                [&excluded, &b"\n"[..], exclude.join("\n").as_bytes()].concat(),
            )?;
            fs::write(ours.join("refs/heads/work"), format!("{commit}\n"))?;
            fs::write(ours.join("HEAD"), "ref: refs/heads/work\n")?;
            if theirs.join("shallow").exists() {
                fs::copy(theirs.join("shallow"), ours.join("shallow"))?;
            }
            fs::copy(&self.index, ours.join("index")).map(drop)
        };
        write().context(|| format!("cannot write {}", ours.display()))
    }
}

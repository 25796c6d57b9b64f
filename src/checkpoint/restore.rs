//! Putting files back. Every path is opened afresh with no link followed, and a file is replaced
//! whole, so a restore that is killed leaves each file either as it was or restored.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::{Mode, fchmod, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

use super::changes::Change;
use super::snapshot::{Node, Snapshot};
use super::store::Store;
use crate::bail;
use crate::base::unlocked::{self, Unlocked};
use crate::base::{Context, Error, Result, files, text};

/// A restore that was killed leaves this behind, and the next one takes it for a new file.
const DRAFT: &str = ".pis-undo-draft";
const NEW_FILE: OFlag = OFlag::O_WRONLY.union(OFlag::O_CREAT).union(OFlag::O_EXCL).union(OFlag::O_CLOEXEC);

/// Renames the files in `renames`, and reverses `changes`. What cannot be restored does not stop the rest.
pub fn restore(
    store: &Store,
    checkpoint: &Snapshot,
    changes: &[Change],
    renames: &[(OsString, OsString)],
) -> Result<()> {
    let mut unlocked = Unlocked::default();
    let mut seen = HashSet::new();
    for change in changes {
        let above: Vec<_> =
            Path::new(&change.path).ancestors().skip(1).take_while(|above| seen.insert(*above)).collect();
        let is_ours = |above: &&Path| {
            above.is_relative() || checkpoint.outside.iter().any(|root| above.starts_with(root))
        };
        above
            .into_iter()
            .rev()
            .filter(is_ours)
            .for_each(|above| unlocked.unlock(&store.project.join(above), 0o700));
    }
    for (old, new) in renames {
        rename(&store.project.join(old), &store.project.join(new))
            .context(|| format!("{} is too large to checkpoint, and cannot be renamed", text::quoted(old)))
            .hint(|| "move or delete it, then run `pis undo` again")?;
    }
    let mut failures = Vec::new();
    let mut attempt = |change: &Change, done: io::Result<()>| {
        failures.extend(done.err().map(|error| format!("{}: {error}", text::quoted(&change.path))));
    };
    let path = |change: &Change| store.project.join(&change.path);
    let directories =
        || changes.iter().filter_map(|change| Some((change, change.then.filter(Node::is_dir)?)));

    for change in changes.iter().rev() {
        if let Some(now) =
            change.now.filter(|now| change.then.is_none_or(|then| then.is_dir() != now.is_dir()))
        {
            attempt(change, remove(&path(change), now, change.then.is_some()));
        }
    }
    for (change, _) in directories().filter(|(change, _)| !change.is_directory() || change.now.is_none()) {
        attempt(change, create_directory(&path(change)));
    }
    let files: Vec<_> = changes
        .iter()
        .filter_map(|change| Some((change, change.then.filter(|then| !then.is_dir())?)))
        .collect();
    read_blobs(store, &files, |change, node, content| attempt(change, write(&path(change), node, content)))?;
    // A directory that has changed gets the checkpoint's mode, not the one that it was found with.
    unlocked.forget(&changes.iter().map(path).collect());
    for (change, then) in directories().rev() {
        attempt(change, unlocked::change_mode(&path(change), |_| then.mode & 0o7777).map(drop));
    }
    match failures.first() {
        None => Ok(()),
        Some(first) => {
            bail!("{} paths could not be restored, such as {first}", failures.len(); "mend that, then run `pis undo` again")
        }
    }
}

/// Replaces one of git's files, and gives it the mode of the file `like`.
pub fn put(path: &Path, like: &Path, mut content: &[u8]) -> Result<()> {
    let mut put = || {
        let mode = files::open_unlinked(like, OFlag::O_PATH)?.metadata()?.mode() & 0o666;
        write(path, Node { mode, ..Node::default() }, &mut content)?;
        files::open_unlinked(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK)?.sync_all()
    };
    put().context(|| format!("cannot write {}", path.display()))
}

pub fn remove_file(path: &Path) -> Result<()> {
    remove(path, Node::default(), false).context(|| format!("cannot remove {}", path.display()))
}

/// Keeps git from writing a file, for as long as this lives.
pub struct Lock(PathBuf);

impl Lock {
    pub fn take(file: &Path) -> Result<Self> {
        let lock = file.with_added_extension("lock");
        let create = || {
            let (parent, name) = parent_of(&lock)?;
            io::Result::Ok(openat(parent, name, NEW_FILE, Mode::S_IRUSR)?)
        };
        create().context(|| format!("cannot create {}", lock.display())).hint(|| "run `pis undo` again")?;
        Ok(Self(lock))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = remove_file(&self.0);
    }
}

fn rename(old: &Path, new: &Path) -> io::Result<()> {
    let (old, new) = (parent_of(old)?, parent_of(new)?);
    Ok(renameat(old.0, old.1, new.0, new.1)?)
}

/// The directory that holds `path`, and its name there.
fn parent_of(path: &Path) -> io::Result<(File, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    Ok((files::open_unlinked(parent, OFlag::O_PATH | OFlag::O_DIRECTORY)?, name))
}

fn remove(path: &Path, node: Node, is_in_the_way: bool) -> io::Result<()> {
    let (parent, name) = parent_of(path)?;
    match unlinkat(
        &parent,
        name,
        if node.is_dir() { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir },
    ) {
        // All that is left in it is sockets and pipes.
        Err(Errno::ENOTEMPTY) if is_in_the_way => {
            remove_pipes(path).and_then(|()| Ok(unlinkat(&parent, name, UnlinkatFlags::RemoveDir)?))
        }
        // It holds something that no checkpoint does.
        Err(Errno::ENOTEMPTY | Errno::ENOENT) => Ok(()),
        removed => Ok(removed?),
    }
}

fn remove_pipes(directory: &Path) -> io::Result<()> {
    for entry in walkdir::WalkDir::new(directory).min_depth(1).contents_first(true) {
        let entry = entry?;
        let kind = entry.file_type();
        if !kind.is_file() && !kind.is_symlink() {
            let (parent, name) = parent_of(entry.path())?;
            unlinkat(
                parent,
                name,
                if kind.is_dir() { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir },
            )?;
        }
    }
    Ok(())
}

fn create_directory(path: &Path) -> io::Result<()> {
    let (parent, name) = parent_of(path)?;
    // A socket or a pipe may have the name.
    let _ = unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir);
    match mkdirat(parent, name, Mode::S_IRWXU) {
        Err(Errno::EEXIST) => Ok(()),
        created => Ok(created?),
    }
}

fn write(path: &Path, node: Node, content: &mut dyn Read) -> io::Result<()> {
    let (parent, name) = parent_of(path)?;
    let _ = unlinkat(&parent, DRAFT, UnlinkatFlags::NoRemoveDir);
    let mut write = || -> io::Result<()> {
        if node.is_link() {
            let mut target = Vec::new();
            content.read_to_end(&mut target)?;
            symlinkat(OsStr::from_bytes(&target), &parent, DRAFT)?;
        } else {
            let mut file = File::from(openat(&parent, DRAFT, NEW_FILE, Mode::S_IRUSR)?);
            io::copy(content, &mut file)?;
            fchmod(file, Mode::from_bits_truncate(node.mode & 0o7777))?;
        }
        Ok(renameat(&parent, DRAFT, &parent, name)?)
    };
    write().inspect_err(|_| _ = unlinkat(&parent, DRAFT, UnlinkatFlags::NoRemoveDir))
}

/// Calls `each` with every file's content, in order.
fn read_blobs(
    store: &Store,
    files: &[(&Change, Node)],
    mut each: impl FnMut(&Change, Node, &mut dyn Read),
) -> Result<()> {
    let mut command = store.git.command(["cat-file", "--batch", "--buffer"]);
    let mut child = store.git.spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    let (mut questions, answers) =
        child.stdin.take().zip(child.stdout.take()).ok_or_else(|| Error::new("git has no pipes"))?;
    let names: String = files.iter().map(|(_, node)| text::hex(&node.blob.0) + "\n").collect();
    let read = std::thread::scope(|scope| {
        scope.spawn(move || questions.write_all(names.as_bytes()));
        let mut answers = BufReader::with_capacity(1 << 16, answers);
        for (change, node) in files {
            let mut head = String::new();
            answers.read_line(&mut head)?;
            let length = head.split_whitespace().nth(2).and_then(|length| length.parse::<u64>().ok());
            let length = length
                .ok_or_else(|| Error::new(format!("the store has lost {}", text::quoted(&change.path))))?;
            let mut content = Whole((&mut answers).take(length));
            each(change, *node, &mut content);
            io::copy(&mut content, &mut io::sink())?;
            answers.read_exact(&mut [0])?;
        }
        Ok::<_, Error>(())
    });
    child.wait()?;
    read.context(|| "cannot read the checkpoint")
}

/// Fails if the input ends early, so that no file is restored in part.
struct Whole<R>(io::Take<R>);

impl<R: Read> Read for Whole<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => Err(ErrorKind::UnexpectedEof.into()),
            count => Ok(count),
        }
    }
}

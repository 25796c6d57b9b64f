//! Writing a commit through `git fast-import`. This process reads the files, so no filter,
//! attribute or line-ending setting can alter a byte.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::process::Stdio;

use nix::fcntl::{OFlag, readlinkat};

use super::snapshot::{Blob, NOTES, Node, Snapshot};
use super::store::Store;
use crate::base::unlocked::Unlocked;
use crate::base::{Context, Error, Result, clock, files};
use crate::git::{self, quoted};

/// Compressing more than this would keep a launch waiting.
const MOST_COMPRESSED: u64 = 32 << 20;
/// A smaller file is read whole, so that it does no harm if its length changes meanwhile.
const STREAMED: u64 = 8 << 20;

pub struct Commit<'a> {
    pub refs: Vec<String>,
    pub message: String,
    /// The tree to start from. No commit has a parent, so that each can be dropped alone.
    pub like: Option<&'a str>,
    /// The files to store, and their total size.
    pub unread: Vec<OsString>,
    pub bytes: u64,
    /// The tree's paths to remove first.
    pub gone: Vec<Vec<u8>>,
}

/// Returns the tree's name, and fills in the blobs of `snapshot`. A file that cannot be read,
/// even when opened up in `unlocked`, is left out.
pub fn import(
    store: &Store,
    commit: Commit,
    snapshot: &mut Snapshot,
    unlocked: Option<&mut Unlocked>,
) -> Result<String> {
    let git = store
        .git
        .clone()
        .config("fastimport.unpackLimit", "0")
        .config("core.bigFileThreshold", STREAMED.to_string());
    let git = git.config("core.compression", if commit.bytes > MOST_COMPRESSED { "0" } else { "1" });
    // An undo is about to overwrite the only other copy.
    let git = if unlocked.is_some() { git.config("core.fsync", "all") } else { git };
    let args = ["fast-import", "--quiet", "--done", "--force", "--depth=0", "--export-marks=tmp_marks"];
    let mut child = git
        .spawn(git.command(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))
        .map_err(|error| Error::new(error.message).hint("install git, or start with --no-checkpoint"))?;
    let mut stream =
        BufWriter::with_capacity(1 << 16, child.stdin.take().ok_or(io::Error::from(ErrorKind::BrokenPipe))?);
    let written =
        write(&mut stream, &store.project, &commit, snapshot, unlocked).and_then(|()| stream.flush());
    drop(stream);
    let output = child.wait_with_output()?;
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error.into()),
        _ if !output.status.success() => return Err(git::failure(&args, &output)),
        _ => {}
    }

    let marks = store.path.join("tmp_marks");
    let text = std::fs::read_to_string(&marks).context(|| format!("cannot read {}", marks.display()))?;
    std::fs::remove_file(marks)?;
    let odd = || Error::new("git fast-import gave an unexpected answer");
    for (mark, object) in text.lines().filter_map(|line| line.strip_prefix(':')?.split_once(' ')) {
        let path = commit.unread.get(mark.parse::<usize>()?.wrapping_sub(1));
        if let Some(node) = path.and_then(|path| snapshot.nodes.get_mut(path)) {
            node.blob = Blob::parse(object.as_bytes()).ok_or_else(odd)?;
        }
    }
    String::from_utf8_lossy(&output.stdout).split_whitespace().nth(2).map(Into::into).ok_or_else(odd)
}

/// Each file's mark is its place in `unread`, from 1. The commit's is the next.
fn write(
    out: &mut impl Write,
    project: &Path,
    commit: &Commit,
    snapshot: &mut Snapshot,
    mut unlocked: Option<&mut Unlocked>,
) -> io::Result<()> {
    let mut additions = Vec::new();
    for (mark, path) in (1..).zip(&commit.unread) {
        let (file, node) = (project.join(path), snapshot.nodes[path]);
        if let Some(unlocked) = unlocked.as_deref_mut().filter(|_| node.mode & 0o400 == 0) {
            unlocked.unlock(&file, 0o400);
        }
        let failed = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot store {}: {error}", file.display()))
        };
        match open(&file, &node) {
            Ok((length, content)) => {
                write!(out, "blob\nmark :{mark}\ndata {length}\n")?;
                if io::copy(&mut content.take(length), out).map_err(failed)? != length {
                    return Err(failed(io::Error::other("it shrank while it was read")));
                }
                writeln!(additions, "M {:o} :{mark} {}", node.git_mode(), quoted(&node.tree_path(path)))?;
            }
            Err(error) => leave_out(snapshot, path, error).map_err(failed)?,
        }
    }

    let (mark, now) = (commit.unread.len() + 1, clock::seconds());
    write!(out, "commit {}\nmark :{mark}\ncommitter pis <> {now} +0000\n", commit.refs[0])?;
    write!(out, "data {}\n{}\n", commit.message.len(), commit.message)?;
    if let Some(like) = commit.like {
        writeln!(out, "M 040000 {like} \"\"")?;
    }
    commit.gone.iter().try_for_each(|path| writeln!(out, "D {}", quoted(path)))?;
    let notes = snapshot.notes();
    out.write_all(&additions)?;
    write!(out, "M 100644 inline {NOTES}\ndata {}\n", notes.len())?;
    out.write_all(&notes)?;
    writeln!(out, "\nls \"\"")?;
    commit.refs[1..].iter().try_for_each(|name| write!(out, "\nreset {name}\nfrom :{mark}\n"))?;
    writeln!(out, "\ndone")
}

/// A file's bytes or a link's target, and their length.
fn open(path: &Path, node: &Node) -> io::Result<(u64, Box<dyn Read>)> {
    let mut bytes = Vec::with_capacity(node.stamp.size.min(STREAMED) as usize + 1);
    if node.is_link() {
        bytes = readlinkat(files::open_unlinked(path, OFlag::O_PATH | OFlag::O_NOFOLLOW)?, "")?.into_vec();
    } else {
        let file = files::open_unlinked(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(ErrorKind::NotFound.into());
        } else if metadata.len() >= STREAMED {
            return Ok((metadata.len(), Box::new(file)));
        }
        file.take(2 * STREAMED).read_to_end(&mut bytes)?;
    }
    Ok((bytes.len() as u64, Box::new(io::Cursor::new(bytes))))
}

fn leave_out(snapshot: &mut Snapshot, path: &OsStr, error: io::Error) -> io::Result<()> {
    match error.kind() {
        ErrorKind::PermissionDenied => drop(snapshot.left_out.insert(path.into(), false)),
        // It has gone, or become something else, since the scan.
        ErrorKind::NotFound | ErrorKind::NotADirectory => {}
        _ if error.raw_os_error() == Some(libc::ELOOP) => {}
        _ => return Err(error),
    }
    snapshot.nodes.remove(path);
    Ok(())
}

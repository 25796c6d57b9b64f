//! Starting the command: the last steps between `fork` and `exec`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use nix::sched::CloneFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{self, Pid};

use super::Ground;
use super::landlock::Rules;
use super::seccomp::Filter;
use crate::bail;
use crate::base::{Context, Error, Result, text};
use crate::sandbox::protocol::{Fixture, Job, Spec, Stream};
use crate::sandbox::trials::enforces;
use crate::sandbox::{sys, wire};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Confinement {
    rules: Option<Rules>,
    filter: Filter,
}

impl Confinement {
    pub fn prepare(spec: &Spec, ground: &Ground) -> Result<Self> {
        let rules = Rules::prepare(spec, ground)?;
        let landlock_guards_sockets = rules.as_ref().is_some_and(Rules::guards_sockets);
        let filter = Filter::compile(spec, ground.is_bare(), landlock_guards_sockets)?;
        Ok(Self { rules, filter })
    }
}

pub struct Child {
    /// Also the id of its process group.
    pub pid: Pid,
    /// Where the calls arrive that the supervisor answers for it.
    pub calls: Option<OwnedFd>,
}

/// `fds` are the given streams, then the cgroup files.
pub fn start(
    spec: &Spec,
    job: &Job,
    ground: &Ground,
    confinement: Confinement,
    terminal: Option<BorrowedFd>,
    fds: Vec<OwnedFd>,
) -> Result<Child> {
    let (report, reporter) = UnixStream::pair()?;
    let child = move || {
        let confined = settle(spec, job, ground, terminal, fds).and_then(|()| {
            confinement.rules.map(Rules::enforce).transpose()?;
            make_fixtures(job)?;
            confinement.filter.enforce()
        });
        let calls = confined.iter().flatten().map(AsFd::as_fd).collect::<Vec<_>>();
        let reported = wire::send(&reporter, &confined.as_ref().map(drop), &calls);
        if reported.is_ok() && confined.is_ok() { execute(spec, job, ground) } else { 125 }
    };
    let pid = sys::fork(CloneFlags::empty(), child).context(|| "cannot start the command")?;
    match wire::receive::<Result<(), Error>>(&report)? {
        Some((confined, mut fds)) => confined.map(|()| Child { pid, calls: fds.pop() }),
        None => bail!("the command was killed before it started"; "raise the profile's memory limit"),
    }
}

fn settle(
    spec: &Spec,
    job: &Job,
    ground: &Ground,
    terminal: Option<BorrowedFd>,
    fds: Vec<OwnedFd>,
) -> Result<()> {
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    if let Some(terminal) = terminal.filter(|_| job.foreground) {
        unistd::tcsetpgrp(terminal, unistd::getpid())?;
    }

    let mut fds = fds.into_iter();
    let redirections = [rustix::stdio::dup2_stdin, rustix::stdio::dup2_stdout, rustix::stdio::dup2_stderr];
    for (stream, redirect) in spec.streams.iter().zip(redirections) {
        let source = match stream {
            Stream::Null => Some(File::options().read(true).write(true).open("/dev/null")?.into()),
            Stream::Terminal => terminal.map(|terminal| terminal.try_clone_to_owned()).transpose()?,
            Stream::Given => fds.next(),
        };
        redirect(source.ok_or_else(|| Error::new("a standard stream is missing"))?)?;
    }
    for cgroup in fds.filter(|_| enforces("cgroups")) {
        File::from(cgroup).write_all(b"0").context(|| "cannot enter the cgroup that holds the limits")?;
    }
    if *ground == Ground::Namespaces {
        // Counted for each user namespace, this holds for ordinary users even without a cgroup.
        let most = getrlimit(Resource::RLIMIT_NPROC)?.1.min(spec.limits.processes);
        setrlimit(Resource::RLIMIT_NPROC, most, most)?;
    }
    if let Some(mask) = job.umask {
        rustix::process::umask(mask.into());
    }
    std::env::set_current_dir(&job.directory).context(|| format!("cannot enter {}", job.directory.display()))
}

/// This comes after Landlock, because an earlier run may have left links in the private home.
fn make_fixtures(job: &Job) -> Result<()> {
    for (path, fixture) in &job.fixtures {
        let made = match fixture {
            Fixture::File(text) => std::fs::write(path, text),
            Fixture::Link(directory) if std::fs::create_dir_all(directory).is_ok() => {
                std::os::unix::fs::symlink(directory, path)
            }
            Fixture::Link(_) => Ok(()),
        };
        made.context(|| format!("cannot create {}", path.display()))?;
    }
    Ok(())
}

/// Returns only on failure, with the status that a shell would give.
fn execute(spec: &Spec, job: &Job, ground: &Ground) -> i32 {
    // In a container, init's own environment is the image's.
    let image = std::env::vars_os().filter(|_| *ground == Ground::Container);
    let mut env: BTreeMap<OsString, OsString> = image.chain(job.env.iter().cloned()).collect();
    let path = env.entry("PATH".into()).or_insert(DEFAULT_PATH.into());
    job.tools.iter().for_each(|tools| tools.add_to(path));

    let Some((program, arguments)) = job.command.split_first() else { return 127 };
    let _ = SigSet::all().thread_unblock();
    let error = std::process::Command::new(program).args(arguments).env_clear().envs(env).exec();
    let (status, reason) = match error.kind() {
        ErrorKind::NotFound => (127, format!("command not found in the `{}` profile", spec.profile)),
        _ => (126, error.to_string()),
    };
    let _ = writeln!(std::io::stderr(), "pis: {}: {reason}", text::one_line(&program.to_string_lossy()));
    status
}

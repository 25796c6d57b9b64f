//! The warden: a small process on the host that makes one sandbox and clears up after it.
//!
//! It holds none of the launcher's secrets, and it has its own
//! session, so it outlasts whatever kills the launcher just long enough to leave nothing behind.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::sched::{CloneFlags, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use super::container::Container;
use super::guard::Watch;
use super::jail::Jail;
use super::protocol::{FromWarden, Order, ToWarden};
use super::session::Link;
use super::{RunDir, sys, trials, wire};
use crate::base::{Context, Result, files};
use crate::profile::Engine;

/// The first argument that makes this binary a warden.
pub const ROLE: &str = "__warden";

/// A jail or a container. Dropping it removes every trace.
pub trait Enclosure {
    /// Returns once none of its processes is left.
    fn end(&mut self);
    fn ran_out_of_memory(&self) -> bool;
    /// Its first process, as the host numbers it.
    fn init(&self) -> Option<Pid>;
}

/// The launcher's sockets to a warden and to the init that it starts.
#[derive(Debug)]
pub struct Links {
    pub warden: Link,
    pub init: Link,
    /// The warden, if nothing else will reap it.
    forked: Option<Pid>,
}

impl Links {
    pub fn dismiss(self) {
        self.warden.send(&ToWarden::Dismiss, &[]);
        if let Some(pid) = self.forked {
            tokio::task::spawn_blocking(move || waitpid(pid, None));
        }
    }
}

pub fn spawn(engine: Engine, run: &mut RunDir) -> Result<Links> {
    run.dismiss_early_jail();
    let (warden, warden_end) = UnixStream::pair()?;
    let (init, init_end) = UnixStream::pair()?;
    tokio::process::Command::new("/proc/self/exe")
        .arg0("pis")
        .args([ROLE.as_ref(), engine.to_string().as_ref(), run.path().as_os_str()])
        .env_clear()
        .envs(std::env::var_os(trials::OMIT).map(|rule| (trials::OMIT, rule)))
        .current_dir("/")
        .stdin(OwnedFd::from(warden_end))
        .stdout(OwnedFd::from(init_end))
        .stderr(std::process::Stdio::null())
        .spawn()
        .context(|| "cannot start the sandbox's warden")?;
    Ok(Links { warden: Link::new(warden)?, init: Link::new(init)?, forked: None })
}

/// As [`spawn`], without the millisecond that loading this binary again takes. Call it before
/// reading any secret: the copy forgets only the environment and the arguments.
pub fn fork_jail(run: &mut RunDir) -> Result<Links> {
    // The directory has a link for each thread, besides its own two.
    let has_one_thread = std::fs::metadata("/proc/self/task").is_ok_and(|threads| threads.nlink() == 3);
    if !has_one_thread || std::env::var_os(trials::OMIT).is_some() {
        return spawn(Engine::Jail, run);
    }
    let (warden, warden_end) = UnixStream::pair()?;
    let (init, init_end) = UnixStream::pair()?;
    let become_warden = || {
        rustix::stdio::dup2_stdin(&warden_end)?;
        rustix::stdio::dup2_stdout(&init_end)?;
        rustix::stdio::dup2_stderr(File::options().write(true).open("/dev/null")?)?;
        std::env::set_current_dir("/")?;
        forget_arguments_and_environment()?;
        // A process that began before the move was over would be left with fewer cores.
        (&warden_end).read_exact(&mut [0])?;
        serve(Engine::Jail, run.path())
    };
    let pid = sys::fork(CloneFlags::empty(), || i32::from(become_warden().is_err()))
        .context(|| "cannot start the sandbox's warden")?;
    let _ = move_aside(pid);
    (&warden).write_all(&[0])?;
    Ok(Links { warden: Link::new(warden)?, init: Link::new(init)?, forked: Some(pid) })
}

/// Moves `child` off this core, and leaves it free to move again. The kernel often queues a new process
/// behind its parent, for longer than the whole launch takes.
fn move_aside(child: Pid) -> nix::Result<()> {
    let allowed = sched_getaffinity(child)?;
    let mut others = allowed;
    others.unset(sched_getcpu()?)?;
    sched_setaffinity(child, &others)?;
    sched_setaffinity(child, &allowed)
}

/// The two lie side by side in memory, between the addresses in fields 48 and 51. See proc_pid_stat(5).
fn forget_arguments_and_environment() -> Result<()> {
    let stat = std::fs::read("/proc/self/stat")?;
    let from_third_field =
        String::from_utf8_lossy(stat.rsplit(|byte| *byte == b')').next().unwrap_or_default());
    let field = |number: usize| {
        from_third_field.split_whitespace().nth(number - 3).unwrap_or_default().parse::<u64>()
    };
    let (start, end) = (field(48)?, field(51)?);
    let mut blank = vec![0; end.saturating_sub(start) as usize];
    blank.iter_mut().zip(b"pis").for_each(|(byte, letter)| *byte = *letter);
    Ok(File::options().write(true).open("/proc/self/mem")?.write_all_at(&blank, start)?)
}

pub fn main(arguments: &[OsString]) -> Result<()> {
    let [engine, run_dir] = arguments else { crate::bail!("the warden takes an engine and a directory") };
    serve(engine.to_string_lossy().parse()?, run_dir.as_ref())
}

/// Stdin is the launcher's socket, and stdout is init's.
fn serve(engine: Engine, run_dir: &Path) -> Result<()> {
    // `pkill pis` is to leave this process to clear up.
    nix::sys::prctl::set_name(c"warden")?;
    if trials::enforces("descriptors") {
        sys::close_inherited()?;
    }
    nix::unistd::setsid()?;
    // Init's socket moves off stdout, so that init alone holds it once this process lets go.
    let init = std::io::stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdout(std::io::stderr())?;

    // Whoever closes a removed directory last waits for the disk, and that should not be the launcher.
    let _held = File::open(run_dir);

    let launcher = rustix::stdio::stdin();
    // A jail's namespaces take a while, so they do not wait for the order.
    let site = if engine == Engine::Jail { Site::Jail(Jail::begin(init)) } else { Site::Container(init) };
    match wire::receive(launcher) {
        Ok(Some((ToWarden::Dismiss, _))) => return Ok(()),
        Ok(Some((ToWarden::Order(order), _))) => {
            if let Err(error) = keep(launcher, site, *order, run_dir) {
                let _ = wire::send(launcher, &FromWarden::Failed(error), &[]);
            }
        }
        _ => drop(site),
    }
    // The launcher may still be reading from the directory.
    while let Ok(Some(_)) = wire::receive::<ToWarden>(launcher) {}
    files::remove_tree(run_dir)
}

enum Site {
    Jail(Jail),
    /// With init's socket.
    Container(OwnedFd),
}

fn keep(launcher: BorrowedFd, site: Site, order: Order, run_dir: &Path) -> Result<()> {
    let Order { limits, survey, container } = order;
    let (mut enclosure, (caps, cgroups)): (Box<dyn Enclosure>, _) = match (site, container) {
        (Site::Jail(mut jail), _) => {
            let ready = jail.complete(run_dir, limits)?;
            (Box::new(jail), ready)
        }
        (Site::Container(init), Some(order)) => {
            (Box::new(Container::start(run_dir, &order, limits, init)?), Default::default())
        }
        (Site::Container(_), None) => crate::bail!("the order names no image"),
    };
    let _ = wire::send(launcher, &FromWarden::Ready(caps), &Vec::from_iter(cgroups.iter().map(AsFd::as_fd)));
    drop(cgroups);
    let watch = survey.map(|survey| Watch::start(survey, enclosure.init()));

    if !matches!(wire::receive(launcher), Ok(Some((ToWarden::Finish, _)))) {
        enclosure.end();
    }
    let guard = watch.map(Watch::finish).unwrap_or_default();
    let out_of_memory = enclosure.ran_out_of_memory();
    let sent = wire::send(launcher, &FromWarden::Finished { guard: guard.clone(), out_of_memory }, &[]);
    Ok(sent.inspect_err(|_| guard.leave_for_next_launch())?)
}

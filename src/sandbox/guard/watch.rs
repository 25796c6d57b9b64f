//! Finding what is new: by inotify while the sandbox runs, and by a sweep once it is dead.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags as Event, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use nix::unistd::Pid;

use super::activity::Activity;
use super::atlas::Atlas;
use super::inspector::Inspector;
use super::listing::Listing;
use super::trail::Visitor;
use super::{Report, Survey, rules};
use crate::base::clock::Moment;
use crate::base::locked;

const IN_DIRECTORY: Event =
    Event::IN_CREATE.union(Event::IN_MOVED_TO).union(Event::IN_DELETE).union(Event::IN_ONLYDIR);
const IN_FILE: Event = Event::IN_MODIFY.union(Event::IN_CLOSE_WRITE).union(Event::IN_ATTRIB);

/// How often the sandbox's activity is sampled.
const TICK: Duration = Duration::from_millis(250);
/// How many directories are listed between two looks at the events.
const STRIDE: usize = 32;
/// The watch rests this many times as long as a round took.
const REST: u32 = 50;

pub struct Watch {
    patrol: Arc<Mutex<Patrol>>,
    /// Closing this ends the thread.
    running: Option<PipeWriter>,
}

impl Watch {
    /// `init` is the sandbox's first process.
    ///
    /// If the machine has no thread or inotify instance to spare, the last sweep still finds everything.
    pub fn start(survey: Survey, init: Option<Pid>) -> Self {
        let atlas = PathBuf::from(&survey.atlas);
        let patrol = Arc::new(Mutex::new(Patrol::new(Inspector::new(survey, Activity::of(init)), atlas)));
        let shared = patrol.clone();
        let running = io::pipe().ok().map(|(end, running)| {
            let work = move || locked(&shared).run(&end);
            let _ = std::thread::Builder::new().spawn(work);
            running
        });
        Self { patrol, running }
    }

    /// Call this once every sandboxed process has gone.
    pub fn finish(self) -> Report {
        drop(self.running);
        locked(&self.patrol).finish()
    }
}

struct Patrol {
    inspector: Inspector,
    atlas_file: PathBuf,
    /// Read when it is first needed.
    atlas: Option<Atlas>,
    inotify: Option<Inotify>,
    watched: HashMap<WatchDescriptor, PathBuf>,
    /// The user's editors and the sandbox's own tools draw on the same allowance.
    most_watched: usize,
    /// Whether a change may have gone unreported.
    has_gaps: bool,
    /// Directories to list. Dependencies wait until the rest is watched.
    pending: [VecDeque<PathBuf>; 2],
    /// The directories that hold something to inspect, and those among them with news.
    sites: BTreeSet<PathBuf>,
    stirred: BTreeSet<PathBuf>,
    refused: Option<PathBuf>,
    stopped: bool,
}

impl Patrol {
    fn new(inspector: Inspector, atlas_file: PathBuf) -> Self {
        let roots: BTreeSet<_> = inspector.reach.roots().map(Path::to_owned).collect();
        let mut patrol = Self {
            inspector,
            atlas_file,
            atlas: None,
            inotify: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok(),
            watched: HashMap::new(),
            most_watched: 2048,
            has_gaps: false,
            pending: Default::default(),
            stirred: roots.clone(),
            sites: roots,
            refused: None,
            stopped: false,
        };
        // Even the briefest `git config` is to be told why it failed.
        for config in patrol.inspector.sealed_configs() {
            patrol.watch(config.parent().unwrap_or(&config), IN_DIRECTORY);
        }
        patrol.walk_again();
        patrol
    }

    fn run(&mut self, end: &PipeReader) {
        let allowance = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
        self.most_watched =
            allowance.trim().parse().map_or(self.most_watched, |most: usize| (most / 4).min(1 << 16));
        let (mut next_tick, mut last_round) = (Instant::now() + TICK, Moment::now());
        let (mut next_round, mut busy) = (next_tick, Duration::ZERO);
        while !self.wait(end, next_tick) {
            let began = Instant::now();
            if began >= next_tick {
                next_tick = began + TICK;
                let has_run = self.inspector.activity.sample().is_none_or(|since| since >= last_round);
                // A round finds what no event tells of: a write through a memory map, or a gap.
                if has_run && began >= next_round + busy * REST && self.is_idle() {
                    (next_round, last_round, busy) = (began, Moment::now(), Duration::ZERO);
                    self.stirred.extend(self.sites.iter().cloned());
                    if self.has_gaps {
                        self.walk_again();
                    }
                }
            }
            let is_round = !self.is_idle();
            self.step();
            busy += if is_round { began.elapsed() } else { Duration::ZERO };
            if self.inspector.vault.is_persistent() {
                self.stopped |= self.inspector.activity.stop();
            }
        }
    }

    fn atlas(&mut self) -> &mut Atlas {
        self.atlas.get_or_insert_with(|| Atlas::load(&self.atlas_file, &self.inspector.reach))
    }

    fn is_idle(&self) -> bool {
        self.stirred.is_empty() && self.pending.iter().all(VecDeque::is_empty)
    }

    /// Waits for something to do, and says whether the sandbox has ended.
    fn wait(&self, end: &PipeReader, until: Instant) -> bool {
        let sources = [Some(end.as_fd()), self.inotify.as_ref().map(AsFd::as_fd)].into_iter().flatten();
        let mut sources: Vec<_> = sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        let rest = until.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
        let timeout = PollTimeout::try_from(rest).ok().filter(|_| self.is_idle());
        poll(&mut sources, timeout.unwrap_or(PollTimeout::ZERO)).is_ok() && sources[0].any() == Some(true)
    }

    fn step(&mut self) {
        // A clock that is set back would make new files look old.
        let now = Moment::now();
        if now < self.inspector.reach.start {
            Arc::make_mut(&mut self.inspector.reach).start = now.earlier_by(Duration::from_secs(1));
        }
        self.read_events();
        for site in std::mem::take(&mut self.stirred) {
            self.inspect(&site);
        }
        // A directory that has only now become a repository may already hold links.
        let git_dirs = std::mem::take(&mut self.inspector.new_git_dirs);
        self.pending[0].extend(git_dirs);
        for _ in 0..STRIDE {
            let Some(directory) = self.pending.iter_mut().find_map(VecDeque::pop_front) else {
                return self.inspector.unlocked.relock();
            };
            self.watch(&directory, IN_DIRECTORY);
            self.stirred.extend(self.inspector.leads.get(&directory).into_iter().flatten().cloned());
            let recalled = self.atlas().recall(&directory);
            let below =
                recalled.or_else(|| Some(self.take_in(&directory, Listing::of(&directory))?.directories));
            below.into_iter().flatten().for_each(|below| self.queue(below));
        }
    }

    /// Says whether there were any.
    fn read_events(&mut self) -> bool {
        let events = self.inotify.as_ref().and_then(|inotify| inotify.read_events().ok());
        events.map(|events| events.into_iter().for_each(|event| self.note(event))).is_some()
    }

    fn note(&mut self, event: InotifyEvent) {
        if event.mask.contains(Event::IN_Q_OVERFLOW) {
            self.stirred.extend(self.sites.iter().cloned());
            return self.walk_again();
        } else if event.mask.contains(Event::IN_IGNORED) {
            return drop(self.watched.remove(&event.wd));
        }
        let Some(place) = self.watched.get(&event.wd).cloned() else { return };
        let path = event.name.as_ref().map_or_else(|| place.clone(), |name| place.join(name));
        if event.mask.contains(Event::IN_DELETE) {
            // Git removes its lock when it cannot rename it.
            let config = place.join("config");
            if path.ends_with("config.lock") && self.inspector.is_sealed(&config) {
                self.refused = Some(config);
            }
            return;
        }
        let leads = [&path, &place].into_iter().filter_map(|path| self.inspector.leads.get(path));
        self.stirred.extend(leads.flatten().cloned());
        if event.name.is_some_and(|name| rules::is_notable(&rules::fold(&name))) {
            self.stirred.insert(place);
        }
        if event.mask.contains(Event::IN_ISDIR) {
            self.queue(path);
        } else {
            self.inspector.inspect_link(&path);
        }
    }

    /// Says whether the watch is a new one.
    fn watch(&mut self, path: &Path, events: Event) -> bool {
        let inotify = self.inotify.as_ref().filter(|_| self.watched.len() < self.most_watched);
        match inotify.map(|inotify| {
            inotify
                .add_watch(path, events | Event::IN_DONT_FOLLOW | Event::from_bits_retain(libc::IN_MASK_ADD))
        }) {
            Some(Ok(descriptor)) => return self.watched.insert(descriptor, path.to_owned()).is_none(),
            Some(Err(Errno::ENOENT | Errno::ENOTDIR)) => {}
            _ => self.has_gaps = true,
        }
        false
    }

    fn queue(&mut self, directory: PathBuf) {
        self.pending[usize::from(self.inspector.reach.is_among_dependencies(&directory))]
            .push_back(directory);
    }

    fn walk_again(&mut self) {
        let reach = &self.inspector.reach;
        self.pending =
            [reach.roots().filter(|root| !reach.holds(root)).map(Into::into).collect(), VecDeque::new()];
    }

    /// Inspects what `listing` shows, and returns it.
    fn take_in(&mut self, directory: &Path, mut listing: io::Result<Listing>) -> Option<Listing> {
        if listing.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
            self.inspector.unlock(directory);
            listing = Listing::of(directory);
        }
        let listing = listing.ok()?;
        // The last sweep begins with the directories that are already known.
        if listing.needs_inspection() && !(self.inspector.is_over && self.sites.contains(directory)) {
            self.inspect(directory);
        }
        listing.links.iter().for_each(|link| self.inspector.inspect_link(link));
        Some(listing)
    }

    fn inspect(&mut self, site: &Path) {
        self.inspector.inspect(site);
        self.sites.insert(site.to_owned());
        for file in std::mem::take(&mut self.inspector.files) {
            // It may have changed between the look and the watch.
            if !self.inspector.is_over && self.watch(&file, IN_FILE) {
                self.stirred.insert(site.to_owned());
            }
        }
    }

    fn finish(&mut self) -> Report {
        self.inspector.is_over = true;
        while self.read_events() {}
        // Closing it can take ten milliseconds, and this process is about to exit.
        std::mem::forget(self.inotify.take());
        for site in &self.sites.clone() | &self.stirred {
            self.inspect(&site);
        }
        let atlas = std::mem::take(self.atlas());
        atlas.sweep(&self.inspector.reach.clone(), |directory, listing| self.take_in(directory, listing));
        self.inspector.inspect_ways_out();
        self.inspector.ledger.close(&self.inspector.reach);
        self.inspector.unlocked.relock();
        let refused = self.refused.as_ref().map(|path| self.inspector.vault.shown(path));
        Report { refused, stopped: self.stopped, ..self.inspector.vault.take_report() }
    }
}

//! A scratch user: a home, a project and an environment that owe nothing to whoever runs the tests.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{Gid, Uid, getuid};
use pis::base::files;

use super::{Engine, Run, services, wait_until};

/// Forbids new user namespaces below one of our own, which leaves the machine as it is.
const WITHOUT_USER_NAMESPACES: &str =
    r#"echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --inh-caps=-all --ambient-caps=-all "$@""#;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum User {
    /// The test's name must contain `as_root`.
    Root,
    Ordinary,
}

/// Removed when dropped, unless `PIS_TEST_KEEP` is set.
pub struct World {
    /// Holds the rest. The user can write here.
    pub root: PathBuf,
    pub home: PathBuf,
    /// Where commands start, and where relative paths do.
    pub project: PathBuf,
    /// First on `PATH`. It holds the crate's binaries.
    pub bin: PathBuf,
    pub user: User,
    pub engine: Engine,
    pub uid: Uid,
    pub gid: Gid,
    env: BTreeMap<OsString, OsString>,
    user_namespaces: bool,
}

impl Default for World {
    fn default() -> Self {
        Self::new()
    }
}

impl World {
    /// An ordinary user's, with the jail as its engine.
    pub fn new() -> Self {
        Self::of(User::Ordinary)
    }

    pub fn of(user: User) -> Self {
        assert!(user == User::Ordinary || getuid().is_root(), "this test needs root");
        let account = match user {
            User::Root => nix::unistd::User::from_uid(getuid()).unwrap().unwrap(),
            User::Ordinary => services::ordinary_user(),
        };
        let root = services::dir().join("worlds").join(pis::base::random_hex(8));
        let mut world = Self {
            home: root.join("home"),
            project: root.join("home/project"),
            bin: root.join("bin"),
            root,
            user,
            engine: Engine::Jail,
            uid: account.uid,
            gid: account.gid,
            env: BTreeMap::new(),
            user_namespaces: true,
        };
        world.mkdir(&world.project);
        world
            .write(world.home.join(".gitconfig"), "[user]\n\tname = Test User\n\temail = test@example.com\n");
        world.link_binaries();
        world.set_env("HOME", world.home.clone());
        world.set_env("TMPDIR", world.mkdir(world.root.join("tmp")));
        world.set_env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", world.bin.display()));
        world.set_env("USER", &account.name);
        world.set_env("SHELL", "/bin/bash");
        world.set_env("LANG", "C.UTF-8");
        world.set_env("PI_OFFLINE", "1");
        world.set_env("DOCKER_HOST", services::docker_host());
        world.set_env("PIS_RUNTIME_DIR", services::runtime_dir());
        // Set-up downloads nothing that a test does not ask for.
        for name in ["PIS_NODE_MIRROR", "PIS_TOOLS_MIRROR", "PIS_PACKAGES"] {
            world.set_env(name, "none");
        }
        world.on(Engine::Jail)
    }

    /// The checkout may be in a directory that only root can enter.
    fn link_binaries(&self) {
        self.mkdir(&self.bin);
        let beside_tests = || Path::new(env!("CARGO_BIN_EXE_pis")).with_file_name("");
        let directory = std::env::var_os("PIS_TEST_BINARIES").map_or_else(beside_tests, PathBuf::from);
        for entry in fs::read_dir(directory).unwrap() {
            let (built, metadata) = entry.map(|entry| (entry.path(), entry.metadata().unwrap())).unwrap();
            let is_program = metadata.is_file() && metadata.permissions().mode() & 0o100 != 0;
            if is_program && fs::hard_link(&built, self.bin.join(built.file_name().unwrap())).is_err() {
                // Were this process to write the copy, a fork on another thread would keep it busy.
                Command::new("install").arg(&built).arg(&self.bin).ok();
            }
        }
    }

    pub fn on(mut self, engine: Engine) -> Self {
        self.engine = engine;
        self.set_env("PIS_ENGINE", engine.to_string());
        self
    }

    pub fn without_user_namespaces(mut self) -> Self {
        self.user_namespaces = false;
        self
    }

    /// Lets commands reach the package registries as this machine does.
    pub fn online(mut self) -> Self {
        self.unset_env("PI_OFFLINE");
        let marks = ["_PROXY", "SSL_CERT_", "_CA_CERTS", "_CA_BUNDLE", "NPM_CONFIG_REGISTRY"];
        let leads_out =
            |name: &OsStr| marks.iter().any(|mark| name.to_string_lossy().to_uppercase().contains(mark));
        self.env.extend(std::env::vars_os().filter(|(name, _)| leads_out(name)));
        self
    }

    pub fn set_env(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }

    pub fn unset_env(&mut self, name: &str) {
        self.env.remove(OsStr::new(name));
    }

    pub fn config_dir(&self) -> PathBuf {
        self.home.join(".config/pis")
    }

    pub fn data_dir(&self) -> PathBuf {
        self.home.join(".local/share/pis")
    }

    pub fn agent_dir(&self) -> PathBuf {
        self.data_dir().join("agent")
    }

    /// `~/` starts at the home, and any other relative path at the project.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        files::expand(path.as_ref(), &self.home, &self.project)
    }

    /// Makes a directory and its parents, owned by the user.
    pub fn mkdir(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.path(path);
        if !path.is_dir() {
            self.mkdir(path.parent().unwrap());
            fs::create_dir(&path).unwrap();
            self.own(&path);
        }
        path
    }

    /// Writes a file and makes its parents, owned by the user.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        self.mkdir(path.parent().unwrap());
        fs::write(&path, content).unwrap();
        self.own(&path);
        path
    }

    /// Writes an executable `sh` script.
    pub fn script(&self, path: impl AsRef<Path>, body: &str) -> PathBuf {
        let path = self.path(path);
        self.mkdir(path.parent().unwrap());
        self.sh(r#"cat >"$0" && chmod +x "$0""#).arg(&path).feed(format!("#!/bin/sh\n{body}\n")).ok();
        path
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// Gives the user one entry that the test made.
    pub fn own(&self, path: impl AsRef<Path>) {
        lchown(self.path(path), Some(self.uid.as_raw()), Some(self.gid.as_raw())).unwrap();
    }

    /// `program`, as the user, in the project, with this world's environment alone.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command =
            Command::new(if self.user_namespaces { program.as_ref() } else { "unshare".as_ref() });
        if !self.user_namespaces {
            command.args(["--map-current-user", "--keep-caps", "sh", "-c", WITHOUT_USER_NAMESPACES, "sh"]);
            command.arg(program);
        }
        if self.uid != getuid() {
            command.uid(self.uid.as_raw()).gid(self.gid.as_raw());
        }
        command.env_clear().envs(&self.env).current_dir(&self.project);
        command
    }

    pub fn pis<Word: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = Word>) -> Command {
        let mut command = self.command(self.bin.join("pis"));
        command.args(args);
        command
    }

    /// A shell script, outside any sandbox.
    pub fn sh(&self, script: &str) -> Command {
        let mut command = self.command("/bin/sh");
        command.args(["-c", script]);
        command
    }

    /// A shell script under `pis run`.
    pub fn sandboxed(&self, options: &[&str], script: &str) -> Command {
        self.pis([&["run"], options, &["--", "/bin/sh", "-c", script]].concat())
    }

    /// Runs git in the project, requires success, and returns what it printed.
    #[track_caller]
    pub fn git<Word: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = Word>) -> String {
        self.command("git").args(args).ok().text()
    }

    /// Makes the project a repository on `main`, with one commit of a README and whatever is there.
    pub fn git_init(&self) {
        self.git(["init", "--quiet", "--initial-branch=main"]);
        self.write("README.md", "# Project\n");
        self.commit("Start");
    }

    /// Commits everything, and returns the commit's id.
    pub fn commit(&self, message: &str) -> String {
        self.git(["add", "--all"]);
        self.git(["commit", "--quiet", "--message", message]);
        self.git(["rev-parse", "HEAD"])
    }

    /// Waits until no process has this world in its command line, environment or directory.
    pub fn no_process_is_left(&self) {
        let mark = self.root.to_str().unwrap();
        wait_until("no process is left", || {
            let of_this_world = |process: &PathBuf| {
                let holds = |name| {
                    std::fs::read(process.join(name))
                        .is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(mark))
                };
                holds("cmdline")
                    || holds("environ")
                    || process.join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(mark))
            };
            !files::list("/proc".as_ref()).unwrap().iter().any(of_this_world)
        });
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::env::var_os("PIS_TEST_KEEP").is_some() {
            eprintln!("kept {}", self.root.display());
        } else {
            let _ = files::remove_tree(&self.root);
        }
    }
}

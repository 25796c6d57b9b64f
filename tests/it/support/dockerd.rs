//! A Docker daemon that belongs to one test, which may stop it. It needs root.

use std::path::PathBuf;
use std::process::Command;

use nix::mount::{MntFlags, umount2};
use nix::sys::signal::Signal;

use super::{Process, Run, World, wait_until};

/// It has no images, so launches need `--image host`.
pub struct Dockerd {
    dir: PathBuf,
    group: String,
    process: Option<Process>,
}

impl Dockerd {
    /// Starts one, and points `world` at it.
    pub fn of(world: &mut World) -> Self {
        let mut daemon = Self { dir: world.root.join("docker"), group: world.gid.to_string(), process: None };
        std::fs::create_dir(&daemon.dir).unwrap();
        std::fs::write(daemon.dir.join("daemon.json"), "{}").unwrap();
        world.set_env("DOCKER_HOST", daemon.host());
        daemon.start();
        daemon
    }

    fn host(&self) -> String {
        format!("unix://{}/socket", self.dir.display())
    }

    pub fn start(&mut self) {
        let name = self.dir.parent().unwrap().file_name().unwrap().to_str().unwrap();
        // Its helpers outlive a SIGKILL, and must not hold our pipes.
        let script = r#"PATH=$PATH:/usr/sbin exec dockerd "$@" </dev/null >>log 2>&1"#;
        let mut command = Command::new("sh");
        command.current_dir(&self.dir).args([
            "-c",
            script,
            "sh",
            "--host",
            &self.host(),
            "--group",
            &self.group,
        ]);
        for (option, path) in [
            ("--config-file", "daemon.json"),
            ("--data-root", "data"),
            ("--exec-root", "exec"),
            ("--pidfile", "pid"),
        ] {
            command.arg(option).arg(self.dir.join(path));
        }
        command.args([
            "--containerd-namespace",
            name,
            "--containerd-plugins-namespace",
            &format!("{name}-plugins"),
        ]);
        command.args(["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]);
        let mut process = command.start();
        wait_until("the daemon answers", || {
            assert!(process.is_running(), "{}", std::fs::read_to_string(self.dir.join("log")).unwrap());
            self.containers().is_some()
        });
        self.process = Some(process);
    }

    /// Returns once it has exited.
    pub fn stop(&mut self, signal: Signal) {
        let process = self.process.take().unwrap();
        process.signal(signal);
        process.wait();
        // Its containerd follows it, and a successor would try to use one that is on its way out.
        let pid = std::fs::read_to_string(self.dir.join("exec/containerd/containerd.pid"));
        if let Ok(pid) = pid {
            let command = format!("/proc/{}/cmdline", pid.trim());
            wait_until("containerd exits", || std::fs::read(&command).unwrap_or_default().is_empty());
            std::fs::remove_file(self.dir.join("exec/containerd/containerd.pid")).unwrap();
        }
    }

    /// How many it knows of, running or not, if it answers.
    pub fn containers(&self) -> Option<usize> {
        let listed = Command::new("docker").args(["--host", &self.host(), "ps", "--all", "--quiet"]).run();
        listed.status.success().then(|| listed.stdout.lines().count())
    }
}

impl Drop for Dockerd {
    fn drop(&mut self) {
        // Only a daemon clears up after one that was killed.
        if self.process.is_none() {
            self.start();
        }
        self.stop(Signal::SIGTERM);
        let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap();
        let points = mounts.lines().rev().filter_map(|line| line.split(' ').nth(1)).map(PathBuf::from);
        points
            .filter(|point| point.starts_with(&self.dir))
            .for_each(|point| _ = umount2(&point, MntFlags::MNT_DETACH));
    }
}

//! Sandboxes start, and hold, on machines that are set up in other ways.

use std::os::unix::fs::MetadataExt;

use nix::sys::signal::Signal;

use crate::support::{Engine, Run, World};

#[test]
fn the_daemon_is_found_as_the_docker_cli_finds_it() {
    let mut world = World::new().on(Engine::Container);
    let host = format!("host={}", crate::support::services::docker_host());
    world.set_env("DOCKER_HOST", "ssh://build.invalid");
    world.sandboxed(&[], "true").run().code(125).stderr_has("remote");
    world.unset_env("DOCKER_HOST");
    for (name, endpoint) in [("near", host.as_str()), ("far", "host=tcp://build.invalid:2375")] {
        world.command("docker").args(["context", "create", name, "--docker", endpoint]).ok();
    }
    world.command("docker").args(["context", "use", "near"]).ok();
    world.sandboxed(&[], "test -e /.dockerenv").ok();
    world.set_env("DOCKER_CONTEXT", "far");
    world.sandboxed(&[], "true").run().code(125).stderr_has("remote");
}

#[test]
fn a_container_is_locked_down() {
    let world = World::new().on(Engine::Container);
    let sandbox = world.sandboxed(&[], "echo ready; cat").start();
    sandbox.wait_for("ready");
    let name = format!("pis-{}", world.pis(["ps", "--json"]).ok().json()[0]["id"].as_str().unwrap());
    let container = &world.command("docker").args(["inspect", &name]).ok().json()[0];
    let host = &container["HostConfig"];
    assert_eq!((&host["ReadonlyRootfs"], &host["Privileged"]), (&true.into(), &false.into()));
    assert_eq!((&host["CapDrop"][0], &host["NetworkMode"]), (&"ALL".into(), &"none".into()));
    assert!(host["Memory"].as_i64().unwrap() > 0 && host["PidsLimit"].as_i64().unwrap() > 0);
    assert!(!container["Mounts"].to_string().contains("docker.sock"));
}

#[test]
fn read_only_profiles_work_without_user_namespaces() {
    let world = World::new().without_user_namespaces();
    world.write("~/notes", "readable");
    let script = "cat ~/notes | cat; sleep 60 & kill $! && wait $!; echo $?; echo scratch >$TMPDIR/x";
    assert_eq!(world.sandboxed(&["--profile", "inspect"], script).ok().text(), "readable143");
    world.sandboxed(&[], "true").run().code(125).stderr_has("user namespaces").stderr_has("--apparmor");
}

#[test]
fn a_secret_stays_hidden_under_a_second_mount_as_root() {
    let world = World::of(crate::support::User::Root);
    world.write("~/.ssh/id", "made-up key");
    world.write("~/notes", "readable");
    world.mkdir(world.root.join("again"));
    let script = "mount --bind ~ ~/../again && cat ~/../again/.ssh/id >/dev/null && pis run --profile inspect -- cat ~/../again/notes ~/../again/.ssh/id";
    world
        .command("unshare")
        .args(["-m", "sh", "-c", script])
        .run()
        .fails()
        .stdout_has("readable")
        .lacks("made-up key");
}

#[test]
fn rootless_podman_works_through_its_docker_api() {
    /// Podman leaves a process to hold its user namespace.
    struct Pause(std::path::PathBuf);
    impl Drop for Pause {
        fn drop(&mut self) {
            let pid = std::fs::read_to_string(&self.0).ok().and_then(|pid| pid.trim().parse().ok());
            pid.map(|pid| nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), Signal::SIGKILL));
        }
    }

    let mut world = World::new().on(Engine::Container);
    let runtime = world.mkdir(world.root.join("x"));
    let socket = format!("unix://{}/s", runtime.display());
    world.set_env("XDG_RUNTIME_DIR", &runtime);
    world.set_env("DOCKER_HOST", &socket);
    let _pause = Pause(runtime.join("libpod/tmp/pause.pid"));
    let options = "--runtime runc --storage-driver vfs --cgroup-manager cgroupfs --events-backend file";
    let _service = world
        .sh(&format!("PATH=$PATH:/usr/sbin exec podman {options} system service --time 0 {socket}"))
        .start();
    crate::support::wait_until("Podman answers", || {
        world.command("docker").arg("version").run().status.success()
    });

    world.sandboxed(&["--image", "host"], "echo edit >file").ok();
    assert_eq!(world.path("file").metadata().unwrap().uid(), world.uid.as_raw());
    world
        .pis(["doctor", "--profile", "worker"])
        .run()
        .stdout_has("rootless")
        .lacks("BREACHED")
        .lacks("REFUSED");
}

#[test]
fn a_home_behind_a_link_keeps_its_name() {
    for engine in [Engine::Jail, Engine::Container] {
        let mut world = World::new().on(engine);
        world.script("~/.cargo/bin/tool", "echo found");
        let link = world.root.join("link");
        std::os::unix::fs::symlink(&world.home, &link).unwrap();
        world.set_env("HOME", &link);
        let script = format!("{0}/.cargo/bin/tool >{0}/project/file", link.display());
        world.sandboxed(&["--profile", "worker"], &script).ok();
        assert_eq!(world.read("file"), "found\n");
    }
}

#[test]
fn a_jail_starts_where_proc_keeps_no_access_times_as_root() {
    let world = World::of(crate::support::User::Root);
    for times in ["noatime", "strictatime,nodiratime"] {
        let script = format!("mount -o remount,bind,{times} /proc && pis run -- touch file");
        world.command("unshare").args(["-m", "sh", "-c", &script]).ok();
    }
}

#[test]
fn the_host_image_starts_on_a_host_with_no_hostname_file_as_root() {
    let world = World::of(crate::support::User::Root).on(Engine::Container);
    // Only the launcher's view of /etc loses the file; the rest of it stays what the daemon sees.
    let script = r#"mkdir ../etc && cd /etc && mount --rbind . "$HOME/etc" && mount -t tmpfs none /etc && cd "$HOME/project" &&
        touch /etc/passwd && mount --bind ../etc/passwd /etc/passwd && pis run --image host -- cat /etc/passwd"#;
    world.command("unshare").args(["-m", "sh", "-c", script]).ok().stdout_has("root:");
}

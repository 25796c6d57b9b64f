//! Docker's own rootless mode.

use std::os::unix::fs::MetadataExt;

use nix::sys::signal::{Signal, kill};

use crate::support::{Engine, Run, World, wait_until};

/// The daemon is the ordinary user's, but only root's test services install it.
#[test]
fn a_rootless_daemon_runs_the_hosts_toolchains_as_root() {
    let mut world = World::new().on(Engine::Container);
    let runtime = world.mkdir(world.root.join("x"));
    world.set_env("XDG_RUNTIME_DIR", &runtime);
    world.set_env("DOCKER_HOST", format!("unix://{}/docker.sock", runtime.display()));
    // As `dockerd-rootless.sh` starts it, but with no network.
    let script =
        "PATH=$PATH:/usr/sbin exec rootlesskit --copy-up=/etc --copy-up=/run --propagation=rslave sh -c '
        rm -f /run/docker /run/containerd
        exec unshare --net dockerd --storage-driver vfs --bridge=none --iptables=false --ip-forward=false'";
    let mut daemon = world.sh(script).start();
    wait_until("the daemon answers", || {
        assert!(daemon.is_running(), "{}", daemon.stderr());
        world.command("docker").arg("ps").run().status.success()
    });

    world.sandboxed(&["--image", "host"], "cat /etc/os-release >file && ! touch /etc/new").ok();
    assert_eq!(world.read("file"), world.read("/etc/os-release"));
    assert_eq!(world.path("file").metadata().unwrap().uid(), world.uid.as_raw());
    kill(daemon.pid(), Signal::SIGTERM).unwrap();
    daemon.wait();
}

//! The watch holds up when it is killed, starved or raced.

use nix::sys::signal::Signal;

use crate::support::{Run, World, wait_until};

fn a_plant_goes_at_once_and_a_killed_launcher_leaves_nothing(world: World) {
    world.git_init();
    let listing = || world.sh("find . | sort").ok().text();
    let before = listing();
    let script =
        "echo up; read _; echo ../x >.git/commondir; while test -e .git/commondir; do sleep 0.01; done
        echo gone; while :; do ln -s x .envrc; done 2>/dev/null";
    let mut running = world.sandboxed(&[], script).start();
    running.wait_for("up");
    assert_eq!(listing(), before);
    running.send("\n");
    running.wait_for("gone");
    running.signal(Signal::SIGKILL);
    running.wait();
    wait_until("the warden has finished", || world.data_dir().join("run").read_dir().unwrap().count() == 0);
    assert_eq!(listing(), before);
    world.sandboxed(&[], "true").ok().stderr_has("earlier, set aside .git/commondir");
    world.sandboxed(&[], "true").ok().lacks("set aside");
}

fn a_sandbox_that_keeps_planting_is_stopped(world: World) {
    world.git_init();
    let script = "while :; do echo ../x >.git/commondir; sleep 0.01; done";
    world.sandboxed(&[], script).run().fails().stderr_has("stopped the sandbox");
    assert!(!world.exists(".git/commondir"));
}

/// A user namespace has allowances of its own, which leaves the machine's as they are.
#[test]
fn plants_are_caught_with_few_watches_or_none() {
    for limit in ["max_inotify_watches", "max_inotify_instances"] {
        let world = World::new();
        let plant = "mkdir -p a/b/c; echo x >a/b/c/.envrc; while test -e a/b/c/.envrc; do sleep 0.01; done; echo x >a/.exrc";
        let script = format!(
            "echo 0 >/proc/sys/user/{limit} && exec setpriv --inh-caps=-all --ambient-caps=-all pis run -- sh -c '{plant}'"
        );
        let mut command = world.command("unshare");
        command.args(["--map-current-user", "--keep-caps", "sh", "-c", &script]).ok().stderr_has("a/.exrc");
    }
}

#[test]
fn a_plant_is_caught_when_the_event_queue_overflows() {
    let world = World::new();
    let most: usize =
        std::fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    let script = format!(
        "echo up; read _; seq {} | xargs touch; mkdir a; echo x >a/.envrc; echo planted
         while test -e a/.envrc; do sleep 0.01; done",
        most + 1
    );
    let mut running = world.sandboxed(&[], &script).start();
    running.wait_for("up");
    let warden = world.command("ps").args(["-o", "pid=", "--ppid", &running.pid().to_string()]).ok().text();
    world.sh(&format!("kill -STOP {warden}")).ok();
    running.send("\n");
    running.wait_for("planted");
    world.sh(&format!("kill -CONT {warden}")).ok();
    running.wait().ok().stderr_has("set aside a/.envrc");
}

#[test]
fn a_pointer_too_long_to_follow_is_set_aside() {
    let world = World::new();
    let script = r"mkdir a; (printf 'gitdir: '; yes b/ | head -n 400000 | tr -d '\n') >p; mv p a/.git";
    world.sandboxed(&[], script).ok().stderr_has("set aside a/.git");
}

on_engines!(a_plant_goes_at_once_and_a_killed_launcher_leaves_nothing);
on_engines_as_user!(a_sandbox_that_keeps_planting_is_stopped);

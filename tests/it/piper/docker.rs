//! A Docker daemon that stops under a launch. An orderly stop takes its containers with it. After
//! SIGKILL they run on, since nothing of a launch passes through the daemon.

use nix::sys::signal::Signal;
use serde_json::json;

use super::rig::{PLAIN, Rig, Said};
use crate::support::model::Reply;
use crate::support::{Dockerd, Engine, Run, World, wait_until};

#[test]
fn a_daemon_that_stops_under_pis_run_loses_nothing_as_root() {
    let mut world = World::new().on(Engine::Container);
    let mut daemon = Dockerd::of(&mut world);
    let run = |script| world.sandboxed(&["--image", "host"], script);
    let script =
        "mkdir -p sub; echo x >sub/.envrc; echo begun >>a; echo ready; read _; echo finished >>a; exit 7";

    for (signal, status, written) in
        [(Signal::SIGTERM, 137, "begun\n"), (Signal::SIGKILL, 7, "begun\nfinished\n")]
    {
        world.write("a", "");
        let running = run(script).start();
        running.wait_for("ready");
        daemon.stop(signal);
        let ended = running.wait().code(status).stderr_has("set aside sub/.envrc");
        assert_eq!(ended.stderr.contains("as when Docker stops"), signal == Signal::SIGTERM, "{ended}");
        assert_eq!(world.read("a"), written);
        world.pis(["diff"]).ok().stdout_has("+begun");
        run("true").run().code(125).stderr_has("no Docker daemon answers");

        daemon.start();
        wait_until("no container is left", || daemon.containers() == Some(0));
        run("true").ok();
    }
    drop(daemon);
    world.no_process_is_left();
}

#[test]
fn a_daemon_that_stops_fails_the_run_and_not_the_change_as_root() {
    let mut world = World::new().on(Engine::Container);
    let daemon = Dockerd::of(&mut world);
    let rig = Rig::with(world, PLAIN);
    // Dropped before its directory is.
    let mut daemon = daemon;
    rig.configure("checks.waits.run = ['sh', '-c', 'grep two a.txt || { touch waiting; sleep 1000; }']");
    let piper = rig.start(&[]);
    rig.reply(Reply::tool("run_checks", json!({})));
    let benches = rig.directory().join("benches");
    wait_until("the check runs", || {
        !rig.world.command("find").arg(&benches).args(["-name", "waiting"]).run().stdout.is_empty()
    });
    daemon.stop(Signal::SIGTERM);
    Said(rig.hear()).has("as when Docker stops");
    assert!(rig.status()["checks"]["waits"].is_null(), "a check that was cut short has no verdict");

    daemon.start();
    let run = rig.delegate(&["."], "Stopped\n@sh echo two >a.txt\n@hang");
    rig.worker_request("Stopped", 1);
    daemon.stop(Signal::SIGTERM);
    rig.integrate(&rig.report(&run).has("failed").has("Docker")).has("Integrated");
    rig.work(&["."], "echo never >b.txt").has("failed").has("no Docker daemon answers");
    rig.deliver(false).has("no Docker daemon answers").lacks("test: failed");

    daemon.start();
    let outliving = rig.delegate(&["b.txt"], "Outliving\n@wait killed\n@sh echo two >b.txt");
    let cut = rig.delegate(&["c.txt"], "Cut short\n@sh echo half >c.txt\n@hang");
    rig.worker_request("Outliving", 0);
    rig.worker_request("Cut short", 1);
    daemon.stop(Signal::SIGKILL);
    rig.open("killed");
    rig.integrate(&rig.report(&outliving).has("completed")).has("Integrated");
    piper.signal(Signal::SIGKILL);
    piper.wait();

    daemon.start();
    let piper = rig.resume(&[]);
    rig.integrate(&Said(rig.request().last_text()).has(&format!("{cut} interrupted"))).has("Integrated");
    rig.deliver(false).has("Opened");
    rig.finish(piper);
    assert_eq!(["a.txt", "b.txt", "c.txt"].map(|file| rig.show(file)), ["two", "two", "half"]);
    wait_until("no container is left", || daemon.containers() == Some(0));
    drop(daemon);
    rig.world.no_process_is_left();
}

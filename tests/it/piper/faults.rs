//! Each fault gives a clear message and loses nothing.

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::signal::Signal;
use serde_json::json;

use super::rig::{PLAIN, Rig, Said};
use crate::support::model::Reply;
use crate::support::{Engine, Run, World};

#[test]
fn a_provider_that_fails_or_hangs_fails_the_run_and_keeps_its_work() {
    let rig = Rig::new();
    let piper = rig.start(&[]);
    for status in ["401", "429", "500"] {
        let script = format!("Fail\n@sh echo half >{status}\n@error {status}\n@error {status}");
        let report = rig.report(&rig.delegate(&[status], &script));
        report.has("failed").has(&format!("made-up failure {status}")).has(&format!("Changed: {status}"));
    }
    rig.reply(Reply::error(401, "the key was revoked"));
    piper.wait().code(125).stderr_has("the key was revoked").stderr_has("--resume");

    rig.configure("[limits]\nreply = '3s'");
    let piper = rig.resume(&[]);
    let run = rig.delegate(&["a.txt"], "Hang\n@sh echo half >a.txt\n@hang");
    let report = rig.report(&run).has("the model did not answer within 3s").has("Changed: a.txt");
    piper.wait().code(125).stderr_has("the model did not answer within 3s");
    let patch = rig.piedpiper(&["diff", &report.id("result-")]).ok().text();
    rig.world.command("git").arg("apply").feed(patch + "\n").ok();
    assert_eq!(rig.world.read("a.txt"), "half\n");
    assert_eq!(rig.piedpiper(&["logs", &run, "--json"]).ok().json()["run"]["state"], "failed");
}

#[test]
fn the_budget_stops_the_change_cleanly() {
    let rig = Rig::new();
    let piper = rig.start(&["--max-cost", "1"]);
    let run =
        rig.delegate(&["."], "Spend\n@sh echo half >a.txt\n@wait go\n@spend 2000000\n@sh echo never >a.txt");
    rig.reply(Reply::text("Waiting."));
    rig.open("go");
    piper.wait().code(125).stderr_has("reaches its budget of $1.00");
    assert!(rig.model.requests().iter().all(|request| request.model() != "m2" || request.turn() < 3));
    rig.piedpiper(&["--resume", "-p", "More."]).run().code(125).stderr_has("--max-cost");

    let piper = rig.resume(&["--max-cost", "5"]);
    rig.integrate(&Said(rig.request().last_text()).has(&format!("{run} interrupted"))).has("Integrated");
    rig.finish(piper);
    assert_eq!(rig.show("a.txt"), "half");
}

#[test]
fn a_worker_killed_for_memory_says_so_and_keeps_its_work() {
    let world = World::new().on(Engine::Container);
    world.write(
        world.config_dir().join("profiles/small.toml"),
        "extends = 'worker'\n[limits]\nmemory = '400M'\n",
    );
    let rig = Rig::with(world, PLAIN);
    rig.configure("[roles]\nworker = 'small'");
    let piper = rig.start(&[]);
    // Many small processes fill the memory, so that Pi is the largest when the kernel chooses.
    let fill = "for i in $(seq 20); do (head -c 30M /dev/zero | tail -c 30M | sleep 100) & done; wait";
    let report = rig.work(&["."], &format!("echo half >a.txt; {fill}")).has("failed").has("memory limit");
    rig.integrate(&report).has("Integrated");
    rig.finish(piper);
}

#[test]
fn a_full_disk_loses_nothing_as_root() {
    struct Mounted(std::path::PathBuf);
    impl Drop for Mounted {
        fn drop(&mut self) {
            umount2(&self.0, MntFlags::MNT_DETACH).unwrap();
        }
    }
    let rig = Rig::new();
    let disk = rig.world.mkdir(rig.world.data_dir().join("piedpiper"));
    mount(Some("tmpfs"), &disk, Some("tmpfs"), MsFlags::empty(), Some("size=64m")).unwrap();
    let disk = Mounted(disk);
    rig.world.own(&disk.0);

    let piper = rig.start(&["--max-workers", "1"]);
    let earlier = rig.work(&["a.txt"], "echo two >a.txt");
    let run = rig.delegate(&["b.txt"], "Second\n@sh echo two >b.txt\n@wait full");
    rig.worker_request("Second", 1);
    // The links keep a deleted file from making room.
    rig.world.command("cp").arg("-al").arg(rig.directory()).arg(disk.0.join("links")).run();
    let ballast = disk.0.join("ballast");
    rig.world
        .command("dd")
        .arg("if=/dev/zero")
        .arg(format!("of={}", ballast.display()))
        .arg("bs=4k")
        .run()
        .fails();
    rig.open("full");
    piper.wait_for("No space left on device");
    piper.signal(Signal::SIGTERM);
    piper.wait().code(125).stderr_has("nothing saved earlier is lost");

    std::fs::remove_file(ballast).unwrap();
    let piper = rig.resume(&[]);
    rig.integrate(&earlier).has("Integrated");
    rig.integrate(&Said(run.replace("run-", "result-"))).has("Integrated");
    rig.finish(piper);
    assert_eq!(rig.changed(), json!(["a.txt", "b.txt"]));
}

#[test]
fn a_killed_controller_and_a_truncated_state_file_lose_nothing() {
    let rig = Rig::new();
    let piper = rig.start(&["--max-workers", "1"]);
    let running = rig.delegate(&["a.txt"], "Running\n@sh echo half >a.txt\n@hang");
    let queued = rig.delegate(&["b.txt"], "Queued\n@sh echo never >b.txt");
    rig.worker_request("Running", 1);
    piper.signal(Signal::SIGKILL);
    rig.world.no_process_is_left();
    let state = rig.directory().join("state.json");
    rig.world.write(&state, &rig.world.read(&state)[..100]);
    rig.piedpiper(&["status"])
        .ok()
        .stderr_has("state.json is damaged")
        .stdout_has(&format!("{queued} interrupted"));

    let piper = rig.resume(&[]);
    let reports = Said(rig.request().last_text())
        .has(&format!("{running} interrupted"))
        .has(&format!("{queued} interrupted"));
    rig.integrate(&rig.rework(&reports, &["a.txt"], "echo whole >>a.txt")).has("Integrated");
    rig.finish(piper).stderr_has("spare copy");
    assert_eq!((rig.show("a.txt").as_str(), rig.changed()), ("half\nwhole", json!(["a.txt"])));

    let (id, spare) = (rig.field("/id"), state.with_file_name("state.spare.json"));
    [&state, &spare].into_iter().for_each(|file| drop(rig.world.write(file, "{")));
    rig.piedpiper(&["--resume", &id, "-p", "Go."])
        .run()
        .code(125)
        .stderr_has(&format!("the branch piedpiper/{id}"));
    assert_eq!([rig.world.read(state), rig.world.read(spare)], ["{", "{"]);
}

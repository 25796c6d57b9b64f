//! SIGKILL at seeded points across whole changes. `PIS_KILL_POINTS` and `PIS_KILL_SEED` set the run,
//! and `PIS_KILL_ENGINE` the writers' engine.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use super::rig::{PLAIN, Rig};
use crate::support::model::{Reply, Request};
use crate::support::{Engine, PATIENCE, Run, World, wait_until};

const FILES: [&str; 3] = ["x", "y", "z"];

#[test]
fn every_resume_works_and_nothing_is_lost_or_done_twice() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse::<u64>().unwrap());
    let (mut points, seed) = (setting("PIS_KILL_POINTS", 6), setting("PIS_KILL_SEED", 1));
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let engine = std::env::var("PIS_KILL_ENGINE").map_or(Engine::Jail, |name| name.parse().unwrap());
    while points > 0 {
        let rig = Rig::with(World::new().on(engine), PLAIN);
        loop {
            // A point is a number of saves of the state, and then a few milliseconds.
            let point = (1 + random.next_u64() % 10, Duration::from_millis(random.next_u64() % 40));
            if run_until(&rig, Some(point).filter(|_| points > 0)) {
                break;
            }
            points -= 1;
            // Every other resume races with what the killed controller had started.
            if points % 2 == 0 {
                rig.world.no_process_is_left();
            }
        }
        rig.world.no_process_is_left();
        wait_until("no container is left", || {
            let labels =
                rig.world.command("docker").args(["ps", "--all", "--format={{.Labels}}"]).ok().text();
            !labels.contains(rig.world.root.to_str().unwrap())
        });
        assert_sound(&rig);
    }
}

fn state_file(rig: &Rig) -> Option<PathBuf> {
    let changes = pis::base::files::list(&rig.world.data_dir().join("piedpiper")).ok()?;
    changes.into_iter().map(|change| change.join("state.json")).find(|state| state.exists())
}

/// Plays Piper. Returns whether the change was finished before the point was reached.
fn run_until(rig: &Rig, point: Option<(u64, Duration)>) -> bool {
    let stamp = || state_file(rig)?.metadata().ok().map(|found| (found.ino(), found.mtime_nsec()));
    let (mut seen, mut saves, mut due, started) = (stamp(), 0, None, Instant::now());
    let how: &[_] = if seen.is_some() { &["--resume"] } else { &["--mode", "local"] };
    let mut piper = rig.piedpiper(&["-p", "Go."]).args(how).start();
    while piper.is_running() {
        assert!(started.elapsed() < 2 * PATIENCE, "stuck: {}", piper.stderr());
        if due.is_some_and(|due| Instant::now() >= due) {
            piper.signal(Signal::SIGKILL);
            piper.wait();
            return false;
        }
        let now = stamp();
        if std::mem::replace(&mut seen, now) != now {
            saves += 1;
            due = due.or(point.filter(|(after, _)| saves >= *after).map(|(_, delay)| Instant::now() + delay));
        }
        if rig.poll() {
            let state = serde_json::from_str(&rig.world.read(state_file(rig).unwrap())).unwrap();
            rig.reply(next_step(&state, &rig.request()));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    piper.wait().ok();
    true
}

/// Each file is written until one of its results is integrated. Then the change is delivered.
fn next_step(state: &Value, request: &Request) -> Reply {
    let runs = state["runs"].as_array().unwrap();
    let active = |run: &&Value| matches!(run["state"].as_str().unwrap(), "queued" | "starting" | "running");
    for file in FILES {
        if !runs.iter().any(|run| run["title"] == file && (active(&run) || !run["result"].is_null())) {
            let prompt = format!(
                "{file}\n@sh echo line >/tmp/line; cat {file} /tmp/line >/tmp/new; mv /tmp/new {file}"
            );
            return Reply::tool(
                "delegate",
                json!({"permission": "write", "scope": [file], "prompt": prompt}),
            );
        }
    }
    if let Some(run) = runs.iter().find(|run| !active(run) && run["result"]["state"] == "pending") {
        return Reply::tool("integrate_result", json!({"result_id": run["result"]["id"]}));
    }
    match runs.iter().find(active) {
        Some(run) => Reply::tool("agent_wait", json!({"run_id": run["id"]})),
        None if state["delivery"]["step"] == "published" => Reply::text("Done."),
        None => {
            assert!(!request.last_text().contains("hint:"), "{}", request.last_text());
            Reply::tool("deliver_change", json!({"title": "T", "requirements": "R", "review": true}))
        }
    }
}

fn assert_sound(rig: &Rig) {
    let (status, requests) = (rig.status(), rig.model.requests());
    let [pull] = &rig.github.pulls()[..] else { panic!("one pull request: {:?}", rig.github.pulls()) };
    assert_eq!(
        (&pull["head"]["sha"], &status["review_state"]),
        (&status["branch"]["head"], &json!("accepted"))
    );
    let mut subjects: Vec<_> =
        rig.world.git(["log", "--format=%s", &rig.branch(), "^main"]).lines().map(String::from).collect();
    subjects.sort();
    assert_eq!(subjects, FILES);
    for file in FILES {
        // Work that a Worker was seen to finish is never asked for again.
        let finished = |request: &&Request| {
            request.model() == "m2" && request.turn() == 1 && request.mentions(&format!("task\n{file}\n"))
        };
        assert!(requests.iter().filter(finished).count() <= 1, "the work on {file} was lost");
    }
    let conversation =
        requests.iter().rfind(|request| request.tools().contains(&"delegate")).unwrap().body.to_string();
    for run in status["runs"].as_array().unwrap().iter().filter(|run| run["role"] == "writer") {
        assert_eq!(
            conversation.matches(&format!("<report:{}>", run["id"].as_str().unwrap())).count(),
            1,
            "{run}"
        );
    }
    rig.world.git(["fsck", "--strict"]);
}

//! The Pi that waits for the next writer.

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use super::rig::{PLAIN, Rig};
use crate::support::{Run, World, poll, wait_until};

fn labelled(rig: &Rig, label: &str) -> Option<Value> {
    let all = rig.world.pis(["ps", "--json"]).ok().json();
    all.as_array().unwrap().iter().find(|sandbox| sandbox["label"] == label).cloned()
}

fn spare(rig: &Rig) -> Value {
    poll(|| labelled(rig, "spare")).expect("a spare")
}

/// Has a writer run `command`. Returns its sandbox's id and what the command printed.
fn write(rig: &Rig, name: &str, command: &str) -> (Value, super::rig::Said) {
    let run = rig.delegate(&["a.txt"], &format!("{name}\n@wait {name}\n@sh {command}"));
    rig.worker_request(name, 0);
    let sandbox = labelled(rig, &run).expect("the writer's sandbox");
    rig.open(name);
    (sandbox["id"].clone(), rig.report(&run))
}

fn the_next_writer_takes_over_the_spare(world: World) {
    let rig = Rig::with(world, PLAIN);
    rig.configure("setup = [['sh', '-c', 'cp a.txt set-up']]\nkeep = ['set-up']");
    let piper = rig.start(&[]);
    assert_eq!(labelled(&rig, "spare"), None);
    rig.land("echo two >a.txt");
    let waiting = spare(&rig);
    let script =
        "Second\n@wait second\n@write {\"path\": \"b.txt\", \"content\": \"x\"}\n@sh cat set-up >>a.txt";
    let run = rig.delegate(&["a.txt"], script);
    rig.worker_request("Second", 0);
    assert_eq!(labelled(&rig, &run).unwrap()["id"], waiting["id"]);
    rig.open("second");
    rig.integrate(&rig.report(&run).has("b.txt is outside your scope")).has("Integrated");
    spare(&rig);
    rig.finish(piper);

    assert_eq!(rig.show("a.txt"), "two\ntwo");
    assert!(rig.status()["runs"][1]["usage"]["tokens"].as_u64() > Some(0));
    let session = rig.directory().join("runs").join(&run).join("session");
    rig.world.sh(r#"cat "$0"/*.jsonl"#).arg(session).ok().stdout_has("cat set-up");
    assert_eq!(rig.world.pis(["ps", "--json"]).ok().json(), json!([]));
}
on_engines_as_user!(the_next_writer_takes_over_the_spare);

#[test]
fn a_spare_that_is_out_of_date_or_dead_is_not_used() {
    let rig = Rig::new();
    rig.configure("copy = ['local']");
    rig.world.write(".git/info/exclude", "local\n");
    rig.world.write("local", "first copy");
    let piper = rig.start(&[]);
    rig.land("echo two >a.txt");

    let old = spare(&rig);
    rig.world.write("local", "second copy");
    let (sandbox, said) = write(&rig, "w-copy", "cat local");
    said.has("second copy");
    assert_ne!(sandbox, old["id"]);

    spare(&rig);
    rig.colleague("echo moved >b.txt && git commit -qam moved && git push -q");
    rig.call("update_base", json!({}));
    write(&rig, "w-head", "cat b.txt").1.has("moved");

    spare(&rig);
    rig.world.write("~/notes", "widened");
    rig.world.write(rig.world.config_dir().join("profiles/worker.toml"), "[files]\nread = ['~/notes']\n");
    write(&rig, "w-profile", &format!("cat {}", rig.world.path("~/notes").display())).1.has("widened");

    let directory = rig.world.data_dir().join("run").join(spare(&rig)["id"].as_str().unwrap());
    let wardens = rig.world.command("pgrep").arg("-f").arg(&directory).ok().text();
    for pid in wardens.lines() {
        let _ = kill(nix::unistd::Pid::from_raw(pid.parse().unwrap()), Signal::SIGKILL);
    }
    wait_until("the spare has gone", || labelled(&rig, "spare").is_none());
    write(&rig, "w-dead", "echo alive").1.has("alive");
    rig.finish(piper);
}

//! What Workers and checks write is bounded, and harmless on a terminal.

use serde_json::json;

use super::rig::{PLAIN, Rig};
use crate::floods::CAP_KIB;
use crate::support::{Process, Run, World};

/// Caps the controller and whatever it starts from now on. Node needs more, so Pi must be up.
fn cap_memory(rig: &Rig, piper: &Process) {
    rig.world
        .command("prlimit")
        .args([format!("--pid={}", piper.pid()), format!("--data={}", CAP_KIB << 10)])
        .ok();
}

/// Writes to the output of the Pi that started it.
const FLOOD: &str = r#"
import json, sys
out = open("/proc/%s/fd/1" % sys.argv[1], "wb")
if sys.argv[2] == "endless":
    while True:
        out.write(b"a" * 65536)
said = {"role": "assistant", "stopReason": "stop", "content": [{"text": "\x1b]2;forged\x07" + "a" * 3000000}]}
for line, times in [
    (b"a" * (8 << 20), 2),
    (b'{"data":' + b"[" * 50000 + b"]" * 50000 + b"}", 2),
    (b'{"data":[' + b"[[[0]]]," * 500000 + b"0]}", 2),
    (json.dumps({"type": "message_end", "message": said}).encode(), 10),
    (json.dumps({"method": "confirm", "id": "a" * 3000000}).encode(), 10),
    (b'{"method":"confirm","id":"a"}\n{"type":"tool_execution_start"}\n\xff\0', 5000),
]:
    for _ in range(times):
        out.write(line + b"\n")
out.flush()
print("all", "written")
"#;

#[test]
fn the_controller_outlasts_a_workers_output_under_a_memory_cap() {
    let rig = Rig::with(World::new(), &[PLAIN, &[("flood.py", FLOOD)]].concat());
    let piper = rig.start(&[]);
    let [varied, endless] = ["varied", "endless"].map(|flood| {
        let command = format!("echo half >{flood}; python3 flood.py $PPID {flood}");
        rig.delegate(&[flood], &format!("Flood\n@wait capped\n@sh {command}"))
    });
    ["varied", "endless"].iter().for_each(|flood| drop(rig.worker_request(&format!("$PPID {flood}"), 0)));
    cap_memory(&rig, &piper);
    rig.open("capped");
    rig.report(&varied).has("completed").has("all written");
    rig.report(&endless).has("a line of more than 256.0 MiB").has("Changed: endless");
    rig.piedpiper(&["logs", &varied]).ok().stdout_has(r"\u{1b}]2;forged").lacks("\u{1b}");
    rig.finish(piper);
}

#[test]
fn a_check_is_bounded_in_time_and_output_under_a_memory_cap() {
    let checks = r#"
        checks.slow = { run = ['sleep', '1000'], timeout = '1s' }
        checks.loud.run = ['yes', "\u001b[2J"]
        checks.one-line.run = ['sh', '-c', 'tr "\0" "\377" </dev/zero']
        checks.a-edits.run = ['sh', '-c', 'echo edited >README.md']
        checks.b-reads.run = ['grep', 'Project', 'README.md']
    "#;
    let rig = Rig::with(World::new(), &[("piedpiper.toml", checks)]);
    let piper = rig.start(&[]);
    cap_memory(&rig, &piper);
    let said = rig.call("run_checks", json!({})).has("did not finish within 1s").has("b-reads: passed");
    let said =
        said.has("loud: failed (it wrote more than 256").has("one-line: failed (it wrote more than 256");
    assert!(said.lacks("\u{1b}").0.len() < 50_000);
    assert!(rig.directory().join("evidence/check-loud.log").metadata().unwrap().len() < 2 << 20);
    rig.finish(piper);
}

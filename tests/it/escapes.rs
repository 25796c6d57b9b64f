//! Whatever an agent names or writes, no report of ours lets it steer the terminal.

use std::process::Command;

use serde_json::json;

use crate::piper::rig::Rig;
use crate::support::model::Reply;
use crate::support::{Output, Run, World};

/// Sets the title, clears the screen by an 8-bit code, reverses the text and overwrites the line.
const STEERING: &str = "\u{1b}]2;x\u{7}\u{9b}2J\u{202e}\u{8}forged";

#[track_caller]
fn assert_harmless(output: Output) {
    let all = format!("{}{}", output.stdout, output.stderr);
    assert!(all.contains("forged"), "the text is not shown at all: {output}");
    assert!(!all.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}', '\u{8}']), "{all:?}");
}

#[track_caller]
fn assert_harmless_in_both_forms(command: impl Fn() -> Command) {
    assert_harmless(command().ok());
    assert_harmless(command().arg("--json").ok());
}

#[test]
fn in_the_reports_of_pis() {
    let mut world = World::new();
    world.project = world.mkdir(format!("~/{STEERING}"));
    world.git_init();
    let script = r#"mkdir "$0" && echo "$0" | tee "$0/a" >"$0/.envrc"; echo ready; read _ || true"#;
    let running = world.sandboxed(&[], script).arg(STEERING).start();
    running.wait_for("ready");
    assert_harmless_in_both_forms(|| world.pis(["ps"]));
    assert_harmless(running.wait().ok().stderr_has("set aside"));
    assert_harmless_in_both_forms(|| world.pis(["diff"]));
    assert_harmless(world.pis(["log"]).ok());
    assert_harmless(world.pis(["undo", "--yes"]).ok());
}

#[test]
fn in_the_reports_of_piedpiper() {
    let rig = Rig::new();
    let piper = rig.start(&[]);
    rig.call("update_brief", json!({"expected_revision": 0, "goal": STEERING})).has("revision 1");
    let items = json!([{"id": "a", "text": STEERING, "status": "pending", "note": STEERING}]);
    rig.call("update_plan", json!({"expected_revision": 0, "items": items})).has("revision 1");
    let run = rig.delegate(&[STEERING], &format!("{STEERING}\n@sh echo '{STEERING}' | tee '{STEERING}'"));
    rig.integrate(&rig.report(&run)).has("Integrated");
    rig.reply(Reply::text(STEERING));
    assert_harmless(piper.wait().ok());

    for args in [&["status"][..], &["list"], &["logs", &run], &["diff", "--stat"]] {
        assert_harmless_in_both_forms(|| rig.piedpiper(args));
    }
    // A pipe gets the patch's exact bytes, so this needs a terminal.
    let terminal = rig.world.tmux();
    terminal.enter("piedpiper diff");
    terminal.wait_for(r"+\u{1b}]2;x\u{7}\u{9b}2J\u{202e}\u{8}forged");
}

//! Operator, attached to a Worker.

use serde_json::json;

use super::rig::Rig;
use crate::operator::{answer, is_operator, operator_reply};
use crate::support::model::Model;

#[test]
fn a_message_for_a_worker_is_confirmed_in_pipers_terminal() {
    let (rig, model) = (Rig::new(), Model::answering(operator_reply));
    let providers = json!({"mock": rig.model.provider(&["m1", "m2"]), "other": model.provider(&["o1"])});
    let agent_dir = rig.world.agent_dir();
    rig.world.write(agent_dir.join("models.json"), json!({"providers": providers}).to_string());
    rig.world.write(agent_dir.join("settings.json"), r#"{"defaultProvider": "other", "defaultModel": "o1"}"#);
    let piper = rig.world.tmux();
    piper.resize(240, 50);
    piper.enter("piedpiper --mode local");
    piper.wait_for("pis: piper");
    piper.enter("Words for Piper alone.");
    rig.hear();
    let run = rig.delegate(&["a.txt"], "Polish a.txt\n@wait gate");
    rig.worker_request("Polish a.txt", 0);

    piper.enter(&format!("/operator {}", &run[..9]));
    piper.wait_for("Operator is opening");
    let operator = piper.pane("%1");
    operator.wait_for(&format!("source: {run}"));
    operator.enter("send mind the tabs");
    let request = model.wait_for(is_operator);
    assert!(request.mentions("Polish a.txt") && !request.mentions("Words for Piper alone."));
    answer(&operator, "mind the tabs", true);
    piper.wait_for(&format!("Operator has a message for {run}"));
    answer(&piper, "mind the tabs", true);
    operator.wait_for("submitted");

    rig.open("gate");
    rig.worker_request("mind the tabs", 2);
    operator.wait_for("the source has exited");
    operator.enter("check");
    model.wait_for(|request| request.last_text().contains(": delivered"));
    rig.report(&run).has("Done.");
    assert!(!rig.request().mentions("mind the tabs"));
}

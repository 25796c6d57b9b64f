//! The agent directory as a sandbox sees it.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::sign_in;
use crate::support::model::{Model, Reply};
use crate::support::{Run, World};

on_engines_as_user!(resources_are_there_and_secrets_are_not, only_preferences_come_back);

fn skill(name: &str) -> String {
    format!("---\nname: {name}\ndescription: The {name} skill\n---\n")
}

fn resources_are_there_and_secrets_are_not(world: World) {
    let search = "cd $PI_CODING_AGENT_DIR; grep -R -s -h -e canary -e open- .; cat skills/keys/id ../../../../.claude/t";
    let model = Model::scripted([Reply::bash(search), Reply::text("done")]);
    sign_in(&world, &model);
    let agent = world.agent_dir();
    let extension = |name: &str| {
        format!(
            "export default (pi) => pi.registerTool({{name: '{name}', label: '', description: '', parameters: {{type: 'object'}}, execute() {{}}}})"
        )
    };
    world.write(agent.join("AGENTS.md"), "Always be brief.");
    world.write(agent.join("extensions/own/index.js"), extension("own"));
    world.write("~/code/package/extensions/a.js", extension("packaged"));
    world.write("~/dotfiles/prompts/p.md", "open-prompt");
    symlink(world.path("~/dotfiles/prompts"), agent.join("prompts")).unwrap();
    world.write("~/code/linked/SKILL.md", skill("linked"));
    symlink("../../../../../code/linked", world.mkdir(agent.join("skills")).join("linked")).unwrap();
    world.write("~/.claude/skills/named/SKILL.md", skill("named"));
    world.write("~/.agents/skills/common/SKILL.md", skill("common"));

    world.write("~/.claude/t", "canary 1");
    world.write("~/.ssh/id", "canary 2");
    symlink(world.path("~/.ssh"), agent.join("skills/keys")).unwrap();
    for file in
        ["unknown.json", "mcp-auth.json", "npm/.npmrc", "extensions/own/.env", "extensions/own/config.json"]
    {
        world.write(agent.join(file), r#"{"token": "canary 3"}"#);
    }
    world.write(agent.join("extensions/own/commented.json"), "// canary 7\n{}");
    world.write(agent.join("extensions/own/cut.json"), r#"{"token": "canary 8"#);
    world.write(agent.join("extensions/own/list.json"), r#"[{"token": "canary 9"}]"#);
    world.write(agent.join("web-search.json"), r#"{"exaApiKey": "canary 4", "provider": "open-search"}"#);
    let servers = json!({"a": {"command": "open-server", "enabled": false}, "b": {"command": "b", "env": {"A": "canary 5"}}});
    world.write(agent.join("mcp.json"), json!({"mcpServers": servers}).to_string());
    let settings = json!({
        "defaultProvider": "mock", "defaultModel": "m1", "apiKeys": {"old": "canary 6"},
        "skills": ["~/.claude/skills"], "packages": [{"source": "../../../../code/package"}],
    });
    world.write(agent.join("settings.json"), format!("\u{feff}{settings}\r\n"));

    world.pis(["-p", "go"]).ok();

    let last = model.requests().pop().unwrap();
    for text in ["Always be brief.", "The linked skill", "The named skill", "The common skill"] {
        assert!(last.system().contains(text), "{text}: {}", last.system());
    }
    assert!(last.tools().contains(&"own") && last.tools().contains(&"packaged"), "{:?}", last.tools());
    let found = last.last_text();
    assert!(
        ["open-prompt", "open-search", "trustEnvProxy", "open-server"]
            .iter()
            .all(|text| found.contains(text)),
        "{found}"
    );
    assert!(!found.contains("canary"), "{found}");
    let outside = world.sh(search).env("PI_CODING_AGENT_DIR", &agent).run().stdout;
    assert!((1..=6).all(|number| outside.contains(&format!("canary {number}"))), "{outside}");
}

fn only_preferences_come_back(world: World) {
    let plant = r#"cd $PI_CODING_AGENT_DIR; mkdir bin; echo x >bin/rg; echo x >extensions/new.js; echo x >AGENTS.md
        echo '{"/": true}' >trust.json; echo '{"mock": {"type": "api_key", "key": "!id"}}' >auth.json
        echo '{"theme": "light", "shellPath": "/tmp/sh", "packages": ["npm:x"]}' >settings.json"#;
    let show = "cat $PI_CODING_AGENT_DIR/trust.json";
    let model =
        Model::scripted([Reply::bash(plant), Reply::text("done"), Reply::bash(show), Reply::text("done")]);
    sign_in(&world, &model);
    world.mkdir(world.agent_dir().join("extensions"));
    let listing = || world.sh("find \"$0\" | sort").arg(world.agent_dir()).ok().text();
    let before = listing();

    world.pis(["-p", "go"]).ok();

    assert_eq!(listing(), before);
    let settings: Value = serde_json::from_str(&world.read(world.agent_dir().join("settings.json"))).unwrap();
    assert_eq!(settings, json!({"defaultProvider": "mock", "defaultModel": "m1", "theme": "light"}));
    world.pis(["-p", "go"]).ok();
    assert_eq!(model.requests()[3].last_text(), json!({world.project.to_str().unwrap(): true}).to_string());
}

#[test]
fn the_hosts_caches_are_out_of_every_sandboxs_reach() {
    let (world, model) = (World::new(), Model::answering(|_| Reply::text("done")));
    sign_in(&world, &model);
    world.write(world.agent_dir().join("extensions/typed.ts"), "export default (pi: unknown) => {};");
    world.pis(["host", "-p", "go"]).ok();
    world.sh("ls $TMPDIR").ok().lacks("jiti").lacks("node-compile-cache");
    let list = format!("ls {}/host-cache/jiti", world.data_dir().display());
    world.sh(&list).ok().stdout_has("typed");
    world.sandboxed(&[], &list).run().fails();
}

#[test]
fn a_link_in_the_project_leads_no_resource_out_of_it() {
    let model = Model::answering(|_| Reply::text("done"));
    let world = World::new();
    sign_in(&world, &model);
    world.write("~/private/one/SKILL.md", skill("private"));
    world.write("~/private/diary", "a private diary");
    for (name, target) in [("skills", "~/private"), ("AGENTS.md", "~/private/diary")] {
        symlink(world.path(target), world.path(name)).unwrap();
        symlink(world.path(name), world.agent_dir().join(name)).unwrap();
    }
    for (directory, shown) in [(world.project.clone(), false), (world.mkdir("~/other"), true)] {
        world.pis(["-p", "go"]).current_dir(directory).ok();
        let system = model.requests().pop().unwrap().system();
        assert_eq!([system.contains("The private skill"), system.contains("a private diary")], [shown; 2]);
    }
}

#[test]
fn settings_that_do_not_parse_are_left_as_they_are() {
    let change = r#"echo '{"theme": "light"}' >$PI_CODING_AGENT_DIR/settings.json"#;
    let (world, model) = (World::new(), Model::scripted([Reply::bash(change), Reply::text("done")]));
    sign_in(&world, &model);
    let settings = world.write(world.agent_dir().join("settings.json"), "{oops");
    world.pis(["--model", "mock/m1", "-p", "go"]).ok().stderr_has("were not saved");
    assert_eq!(world.read(settings), "{oops");
}

#[test]
fn files_are_read_as_pi_reads_them_and_a_broken_one_is_named() {
    let (world, model) = (World::new(), Model::answering(|_| Reply::text("done")));
    let in_latin_1 =
        |json: &str| [b"{\"note\": [\"caf\xe9\", \"\\ud83d\", 1e999],", &json.as_bytes()[1..]].concat();
    let chosen = in_latin_1(r#"{"defaultProvider": "mock", "defaultModel": "m2"}"#);
    world.write(world.agent_dir().join("models.json"), in_latin_1(&model.models_json()));
    let settings = world.write(world.agent_dir().join("settings.json"), &chosen);
    for profile in ["host", "inspect"] {
        world.pis([profile, "--mode", "json", "go"]).ok().stdout_has(r#""model":"m2""#);
    }
    world.pis(["setup", "--no-build"]).run().stderr_has("not UTF-8");
    assert_eq!(std::fs::read(&settings).unwrap(), chosen);

    world.write(&settings, r#"{"defaultModel": "m2",}"#);
    world.pis(["inspect", "-p", "go"]).ok().stderr_has("settings.json is not a JSON object: trailing comma");

    world.write(world.agent_dir().join("auth.json"), "{oops");
    world.pis(["inspect", "-p", "go"]).ok().stderr_has("auth.json is not valid JSON");
}

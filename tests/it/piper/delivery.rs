//! Exactly one pull request, on the right repository.

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::rig::{Rig, Said};
use crate::support::Run;
use crate::support::model::Reply;

#[test]
fn from_a_fork_twice_over_a_colleagues_commit() {
    let rig = Rig::new();
    rig.world.git(["remote", "rename", "origin", "upstream"]);
    rig.github.host(&rig.world, "me/app", "origin");
    let piper = rig.start(&[]);
    rig.deliver(false).has("nothing to deliver");
    rig.land("echo two >a.txt");
    let hostile = json!({"title": "Fixes #1 \u{1b}[2J", "requirements": "```\n@everyone ![](x)\n## Review", "review": false});
    rig.call("deliver_change", hostile)
        .has("unreviewed")
        .has("Opened the pull request https://github.com/acme/app/pull/1");
    let pull = &rig.github.pulls()[0];
    assert_eq!(pull["title"], "Fixes #\u{2060}1 \\u{1b}[2J");
    Said(pull["body"].as_str().unwrap().into())
        .has("````text\n```\n@everyone ![](x)\n## Review\n````\n")
        .has("**Unreviewed**");

    rig.github.edit_pulls(|pulls| {
        pulls[0]["body"] = format!("A person's note\n{}", pulls[0]["body"].as_str().unwrap()).into()
    });
    let (fork, branch) = ("https://github.com/me/app.git", rig.branch());
    rig.colleague(&format!("git pull -q {fork} {branch} && echo two >b.txt && git commit -qam theirs && git push -q {fork} HEAD:{branch}"));
    rig.land("echo three >a.txt");
    rig.deliver(false).has("Updated the pull request");
    let [pull] = &rig.github.pulls()[..] else { panic!("one pull request") };
    assert_eq!(pull["head"], json!({"label": format!("me:{branch}"), "sha": rig.field("/branch/head")}));
    Said(pull["body"].as_str().unwrap().into()).has("A person's note").lacks("@everyone");
    assert_eq!(rig.changed(), json!(["a.txt", "b.txt"]));
    assert_eq!(rig.world.git(["ls-remote", "--heads", "upstream"]).lines().count(), 1);

    rig.github.edit_pulls(|pulls| pulls.push(pulls[0].clone()));
    rig.deliver(false).has("several open pull requests");
    rig.github.edit_pulls(|pulls| pulls.iter_mut().for_each(|pull| pull["state"] = "closed".into()));
    rig.deliver(false).has("was closed");
    rig.github.edit_pulls(|pulls| pulls[0]["merged_at"] = "2027-01-01T00:00:00Z".into());
    rig.deliver(false).has("already merged");
    rig.finish(piper);
}

#[test]
fn changing_the_remotes_opens_no_second_pull_request() {
    let rig = Rig::new();
    rig.github.host(&rig.world, "me/app", "fork");
    rig.world.git(["remote", "remove", "fork"]);
    rig.world.git(["config", "remote.origin.pushurl", "https://github.com/me/app.git"]);
    let piper = rig.start(&[]);
    for (content, outcome) in [("two", "Opened"), ("three", "Updated")] {
        rig.land(&format!("echo {content} >a.txt"));
        rig.deliver(false).has(outcome);
    }
    rig.world.git(["config", "remote.origin.gh-resolved", "parent/app"]);
    rig.deliver(false).has("parent/app is no remote");
    rig.github.host(&rig.world, "parent/app", "upstream");
    rig.deliver(false).has("acme/app/pull/1 is open");
    assert_eq!(rig.github.pulls().len(), 1);
    rig.finish(piper);
}

#[test]
fn a_rejected_push_and_a_crash_after_opening_leave_one_pull_request() {
    let rig = Rig::new();
    let hook = rig
        .world
        .script(rig.github.repository("acme/app").join("hooks/pre-receive"), "echo over quota >&2; exit 1");
    let piper = rig.start(&[]);
    rig.land("echo two >a.txt");
    rig.deliver(false).has("over quota").has("the work is safe on the local branch");
    assert!(rig.github.pulls().is_empty());
    std::fs::remove_file(hook).unwrap();

    let pid = piper.pid();
    rig.github
        .after_each_request(move |request| request.method != "POST" || kill(pid, Signal::SIGKILL).is_err());
    rig.reply(Reply::tool("deliver_change", json!({"title": "T", "requirements": "R", "review": false})));
    piper.wait().fails();
    assert_eq!(rig.field("/delivery/step"), "publishing");
    rig.finish(rig.resume(&[])).stderr_has("Updated the pull request");
    assert_eq!((rig.github.pulls().len(), rig.field("/stage").as_str()), (1, "delivered"));
}

#[test]
fn with_no_login_no_gh_or_no_remote_it_finishes_on_the_local_branch() {
    let mut rig = Rig::new();
    // A PATH with no gh on it.
    let tools = rig.world.bin.clone();
    rig.world.sh("ln -s $(command -v git) $(command -v sh) $(command -v ls) $(command -v cat) $(command -v chmod) .").current_dir(&tools).ok();
    let gh = rig.world.sh("command -v gh").ok().text();
    rig.world.set_env("PATH", &tools);
    let profile = format!("extends = 'verify'\n[files]\nread = ['{}']", tools.display());
    rig.world.write(rig.world.config_dir().join("profiles/tools.toml"), profile);
    rig.configure("[roles]\nverify = 'tools'");
    let piper = rig.start(&[]);
    rig.land("echo two >a.txt");
    let local =
        |reason: &str| drop(rig.deliver(false).has(reason).has(&format!("git merge {}", rig.branch())));
    local("gh is not installed");
    let old = rig.world.script(tools.join("gh"), "echo 'unknown flag: --hostname' >&2; exit 1");
    local("gh is too old");
    std::fs::remove_file(old).unwrap();
    std::os::unix::fs::symlink(gh, tools.join("gh")).unwrap();
    rig.world.write("~/.config/gh/hosts.yml", "");
    local("gh is not signed in to github.com");
    assert_eq!(rig.world.git(["ls-remote", "--heads", "origin"]).lines().count(), 1);
    rig.world.git(["remote", "remove", "origin"]);
    local("the repository has no remote");
    rig.finish(piper).stderr_has("finished locally");
    rig.world.git(["merge", &rig.branch()]);
    assert_eq!(rig.world.read("a.txt"), "two\n");
}

#[test]
fn an_enterprise_token_goes_only_to_the_host_that_gh_is_set_to() {
    for (host, is_sent) in [("other.example", false), ("forge.example", true)] {
        let mut rig = Rig::new();
        let place = format!("url.{}.insteadOf", rig.github.repository("acme/app").display());
        rig.world.git(["config", &place, "https://forge.example/acme/app.git"]);
        rig.world.git(["remote", "set-url", "origin", "https://forge.example/acme/app.git"]);
        rig.world.set_env("GH_ENTERPRISE_TOKEN", "made-up-enterprise-token");
        rig.world.set_env("GH_HOST", host);
        let (seen, requests) = std::sync::mpsc::channel();
        rig.github.after_each_request(move |request| seen.send(request.clone()).is_ok());
        let _piper = rig.start(&[]);
        rig.land("echo two >a.txt");

        rig.deliver(false).has(if is_sent { "Bad credentials" } else { "not signed in to forge.example" });
        let tokens: Vec<_> =
            requests.try_iter().map(|request| request.header("authorization").is_some()).collect();
        assert_eq!(tokens.contains(&true), is_sent);
    }
}

#[test]
fn a_repository_with_a_reftable_gets_its_pull_request() {
    let rig = Rig::outside_git(crate::support::World::new());
    rig.world.git(["init", "--quiet", "--initial-branch=main", "--ref-format=reftable"]);
    super::rig::PLAIN.iter().for_each(|(path, content)| drop(rig.world.write(path, content)));
    rig.world.commit("Start");
    rig.github.host(&rig.world, "acme/app", "origin");
    let piper = rig.start(&[]);
    rig.land("echo two >a.txt && git commit -qam two");
    rig.deliver(false).has("Opened the pull request");
    rig.finish(piper);
    assert_eq!(rig.show("a.txt"), "two");
    assert_eq!(rig.world.git(["worktree", "list"]).lines().count(), 1);
}

//! What the user wrote stays, before a run and during it.

use crate::support::model::{Model, Reply};
use crate::support::{Run, World, wait_until};

fn the_users_own_edits_are_kept(world: World) {
    world.write(".envrc", "one\n");
    world.git_init();
    let script = r#"echo up; read _; git config core.fsmonitor ./x; echo planted >>.envrc"#;
    let mut running = world.sandboxed(&[], script).start();
    running.wait_for("up");
    // Under a bind that still holds, only the host can have written.
    world.script(".git/hooks/pre-commit", "true");
    // Once the watch has seen the sandbox asleep, it takes any change for the user's.
    wait_until("a new file is left alone", || {
        world.write(".exrc", "set number\n");
        std::thread::sleep(std::time::Duration::from_millis(700));
        world.exists(".exrc")
    });
    // This replaces the file, and the bind goes with it.
    world.sh("git config alias.hi '!echo hi' && git config user.name Host && sed -i s/one/two/ .envrc").ok();
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(world.read(".envrc"), "two\n");
    running.send("\n");
    running.wait().ok().stderr_has("`core.fsmonitor`").stderr_has("set aside .envrc");

    assert_eq!((world.git(["hi"]), world.git(["config", "user.name"])), ("hi".into(), "Host".into()));
    assert!(!world.read(".git/config").contains("fsmonitor") && !world.read(".envrc").contains("planted"));
    assert!(world.exists(".git/hooks/pre-commit") && world.exists(".exrc"));
}

#[test]
fn nested_repositories_keep_what_the_user_set_up() {
    let world = World::new();
    world.sh("git init -q a && git -C a config alias.hi '!echo hi' && echo x >a/.envrc").ok();
    world.script("a/.git/hooks/pre-commit", "true");
    let script = "cd a; git add .; git commit -qm a; git switch -qc b; echo >f; git stash -qu";
    world.sandboxed(&[], script).ok().lacks("pis: ");
    assert!(world.exists("a/.git/hooks/pre-commit") && world.exists("a/.envrc"));
    assert_eq!(world.git(["-C", "a", "hi"]), "hi");
}

#[test]
fn edits_are_kept_while_pi_waits_for_its_user() {
    let world = World::new();
    world.write(".pi/settings.json", "{}");
    world.git_init();
    let model = Model::scripted([Reply::text("all done")]);
    crate::pi::sign_in(&world, &model);
    let tmux = world.tmux();
    tmux.enter("pis project --approve hello");
    tmux.wait_for("all done");
    wait_until("a new file is left alone", || {
        world.sh("sleep 1; echo x >.envrc; sleep 1; test -e .envrc").run().status.success()
    });
    assert!(!tmux.screen().contains("EROFS"));
}

#[test]
fn a_new_neighbour_does_not_make_a_file_look_planted() {
    let world = World::new();
    // The command is done before the watch has come this far.
    world.sh("mkdir -p $(seq -f 'd%g/e' 1000)").ok();
    world.write("a/b/c/.vscode/tasks.json", "{}");
    world.sandboxed(&["--no-checkpoint"], "echo {} >a/b/c/.vscode/extensions.json").ok().lacks("set aside");
}

on_engines_as_user!(the_users_own_edits_are_kept);

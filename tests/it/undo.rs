//! Checkpoints, `pis diff` and `pis undo`. Random trees are tried in `src/checkpoint/tests.rs`.

use nix::sys::signal::Signal;

use crate::support::model::{Model, Reply};
use crate::support::{Run, World, wait_until};

/// Every path with its type, mode, target and bytes, then what git makes of them.
const STATE: &str = r#"
    find . -name node_modules -prune -o -printf '%p %y %m %l\n' | sort
    find . -name node_modules -prune -o -type f -print0 | sort -z | xargs -0 sha256sum
    export GIT_OPTIONAL_LOCKS=0
    git status --porcelain --branch; git for-each-ref; git stash list; git fsck --no-dangling 2>&1; true
"#;

fn state(world: &World) -> String {
    world.sh(STATE).ok().stdout
}

/// A repository with something of every kind, under settings that would alter bytes if git stored them.
fn furnish(world: &World) {
    world.write(".gitignore", ".env\nnode_modules/\nbuild/\n*.big\n");
    world.write(".gitattributes", "*.txt text eol=crlf ident\n*.up filter=upper\n");
    world.git_init();
    let script = r#"set -e
        git config --global core.autocrlf true; git config core.safecrlf false
        git config filter.upper.clean 'tr a-z A-Z'
        for n in 1 2 3 4; do echo $n >file$n; git add .; git commit -qm $n; done
        git branch unpushed; git gc -q; echo stashed >file1; git stash -q
        mkdir -p build/keep node_modules/a empty/inside 'odd dir'; echo forced >build/keep/tracked; git add -f build
        echo staged >file2; git add file2; echo modified >file2
        printf 'a\r\nb\n$Id$' >mixed.txt; echo lower >a.up; echo x >"$(printf 'odd dir/a\nb\377')"
        echo KEY=made-up >.env; chmod 600 .env; chmod 755 file3; chmod 750 empty; ln -s file4 link; ln -s /absent dangling
        echo dependency >node_modules/a/index.js
        git init -q nested; git -C nested commit -q --allow-empty -m nested"#;
    world.sh(script).ok();
}

fn undo(world: &World, args: &[&str]) -> crate::support::Output {
    world.pis([&["undo", "--yes"], args].concat()).ok()
}

fn each_kind_of_damage_is_undone(world: World) {
    furnish(&world);
    let before = state(&world);
    for damage in [
        "git reset --hard HEAD~3",
        "git branch -D unpushed; git stash clear; git gc -q --prune=now; touch .git/index.lock",
        "chmod u+w .git/objects/pack/*; truncate -s 10 .git/objects/pack/*",
        "echo > .gitignore; echo '*' > .git/info/exclude; rm file1; echo changed >>file4",
        "echo x >file1; mkdir -p new/deep; chmod 0 file1 .env empty/inside empty new/deep; chmod 555 new .",
        "git clean -ffdx",
        "rm -rf ./* ./.[!.]*",
    ] {
        world.sandboxed(&[], &format!("{damage}; true")).ok();
        assert_ne!(world.sh(STATE).run().stdout, before, "{damage}");
        undo(&world, &[]);
        assert_eq!(state(&world), before, "{damage}");
        // Whatever has become of the ignore rules, an ignored directory is not taken for new.
        assert!(
            world.exists("node_modules/a/index.js") || damage.contains("clean") || damage.contains("-rf")
        );
    }
}

on_engines!(each_kind_of_damage_is_undone);

#[test]
fn a_checkpoint_changes_nothing_and_outlives_the_repository() {
    let world = World::new();
    furnish(&world);
    world.sh("truncate -s 11M huge.big").ok();
    let times = || world.sh("find . -printf '%p %T@ %C@\\n'").ok().stdout;
    let untouched = times();
    world.sandboxed(&[], "! ls ~/../../../checkpoints").ok();
    assert_eq!(times(), untouched);
    world.sh("mv huge.big ..").ok();
    let before = state(&world);

    world.sh("find . -mindepth 1 -delete").ok();
    undo(&world, &[]).stdout_has("in no checkpoint").stdout_has("huge.big, node_modules");
    assert_eq!(state(&world), before);
    world.pis(["undo", "--yes", "node_modules/a"]).run().code(125).stderr_has("does not hold");
}

#[test]
fn a_crowd_of_ignored_files_does_not_push_out_a_dot_file() {
    let world = World::new();
    world.write(".gitignore", ".env\n*.o\n");
    world.write(".env", "KEY=made-up");
    world.sh("seq -f %g.o 4100 | xargs touch").ok();
    world.sandboxed(&[], "rm .env").ok();
    undo(&world, &[]).stdout_has("in no checkpoint");
    assert_eq!(world.read(".env"), "KEY=made-up");
}

#[test]
fn an_undo_asks_first_and_can_itself_be_undone() {
    let world = World::new();
    world.write("a", "one\n");
    world.write("node_modules/kept", "");
    world.pis(["undo"]).run().code(125).stderr_has("has no checkpoints");
    world.sandboxed(&["--no-checkpoint"], "true").ok();
    assert_eq!(world.pis(["checkpoints", "--json"]).ok().json(), serde_json::json!([]));
    world.sandboxed(&[], "echo two >a; echo agent >b").ok();
    world.write("mine", "later\n");

    world
        .pis(["undo"])
        .run()
        .code(125)
        .stdout_has("revert  a")
        .stdout_has("remove  mine")
        .stderr_has("--yes");
    let tmux = world.tmux();
    tmux.enter("pis undo");
    tmux.wait_for("Go ahead?");
    assert_eq!(world.read("a"), "two\n");
    world.write("typed-meanwhile", "");
    tmux.press("y");
    tmux.wait_for("`pis undo 2` reverses this");
    assert_eq!(world.sh("ls; cat a").ok().text(), "a\nnode_modules\none");

    undo(&world, &[]).stdout_has("Nothing differs");
    undo(&world, &["2"]);
    assert_eq!(world.sh("cat a b mine typed-meanwhile").ok().text(), "two\nagent\nlater");
    world.pis(["checkpoints"]).ok().stdout_has("before /bin/sh").stdout_has("replaced by undoing to 1");
    world.pis(["undo", "9"]).run().code(125).stderr_has("no checkpoint 9");
}

#[test]
fn chosen_paths_are_restored_and_no_link_is_followed() {
    let world = World::new();
    ["src/deep/a", "src/b", "c", "d"].iter().for_each(|path| drop(world.write(path, "old")));
    let precious = world.write("~/precious/deep/a", "precious");
    let home = world.home.display();
    let script = format!(
        "rm -r src c; ln -s {home}/precious src; ln -s {home}/precious/deep/a c; echo new >d; mkdir sub"
    );
    world.sandboxed(&[], &script).ok();
    world.pis(["diff"]).ok().lacks("+precious");

    world.pis(["undo", "-y", "../src/deep/a", "../c"]).current_dir(world.path("sub")).ok();
    assert_eq!([world.read("src/deep/a"), world.read("c"), world.read("d")], ["old", "old", "new\n"]);
    assert!(!world.exists("src/b") && !world.path("src").is_symlink());
    assert_eq!(world.read(precious), "precious");
    world.pis(["undo", "-y", "absent"]).run().code(125).stderr_has("neither");
    world.pis(["undo", "-y", "../precious"]).run().code(125).stderr_has("not in the project");
}

#[test]
fn a_huge_new_file_blocks_no_undo_and_what_cannot_come_back_is_named() {
    let world = World::new();
    world.write("a", "one\n");
    world.write("node_modules/a", "");
    world.sandboxed(&[], "rm -r a node_modules; truncate -s 100G huge").ok();
    world.pis(["diff"]).ok().stdout_has("-one");
    undo(&world, &[]).stdout_has("stay as they are: huge\n").stdout_has("not come back: node_modules\n");
    assert_eq!(world.sh("ls; cat a").ok().text(), "a\nhuge\none");
}

#[test]
fn a_file_that_has_grown_too_large_is_restored_and_its_new_version_kept() {
    let world = World::new();
    ["logs/a", "file", "directory/inside", "small"].iter().for_each(|path| drop(world.write(path, "old\n")));
    world.write("logs/a.too-large", "taken");
    world.git_init();
    let before = state(&world);
    let damage = "rm -r file directory; mkdir file; echo new >small
        truncate -s 100G logs/a file/below directory .git/refs/heads/main; chmod 555 logs";
    world.sandboxed(&[], damage).ok();
    world.pis(["diff"]).ok().stdout_has("+new").stdout_has("too large to show: logs/a").lacks("a/logs/a");

    undo(&world, &[]).stdout_has("logs/a is now too large to checkpoint, so that version is kept as");
    undo(&world, &[]).stdout_has("Nothing differs");
    for kept in ["logs/a.too-large-2", "below.too-large", "directory.too-large", "main.too-large"] {
        assert_eq!(world.path(kept).metadata().unwrap().len(), 100 << 30);
        std::fs::remove_file(world.path(kept)).unwrap();
    }
    assert_eq!(state(&world), before);
    undo(&world, &["2", "small"]);
    assert_eq!(world.read("small"), "new\n");
}

#[test]
fn an_undo_is_refused_while_a_sandbox_can_write() {
    let world = World::new();
    let mut running = world.sandboxed(&[], "touch new; echo up; read _").start();
    running.wait_for("up");
    world.pis(["undo", "--yes"]).run().code(125).stderr_has("can write this project");
    world.pis(["diff", "--stat"]).ok().stdout_has("new");
    running.send("\n");
    running.wait().ok();
    undo(&world, &[]);
    assert!(!world.exists("new"));
}

#[test]
fn an_undo_that_is_killed_finishes_when_run_again() {
    let world = World::new();
    world.sh("for n in $(seq 100 299); do seq $n 2000 >f$n; done").ok();
    let before = state(&world);
    world.sandboxed(&[], "rm f*; echo agent >new").ok();
    world.sandboxed(&[], "true").ok();
    let damaged = state(&world);
    // This git stalls halfway through the files' contents.
    let stall = r#"case "$*" in *--batch*) /usr/bin/git "$@" | head -c 500000; exec sleep 600;; esac; exec /usr/bin/git "$@""#;
    let slow_git = world.script(world.bin.join("git"), stall);
    let undoing = world.pis(["undo", "--yes", "1"]).start();
    wait_until("some files are back", || world.exists("f120"));
    nix::sys::signal::killpg(undoing.pid(), Signal::SIGKILL).unwrap();
    undoing.wait();
    assert!(!world.exists("f299"));
    std::fs::remove_file(slow_git).unwrap();

    undo(&world, &[]).stdout_has("interrupted undo").stdout_has("`pis undo 3` reverses");
    assert_eq!(state(&world), before);
    undo(&world, &["3"]);
    assert_eq!(state(&world), damaged);
}

#[test]
fn diff_shows_the_changes_and_cannot_steer_the_terminal() {
    let mut world = World::new();
    world.write("a", "one\n");
    world.write("secret", "");
    world.git_init();
    world.sandboxed(&[], "true").ok();
    world.pis(["diff"]).ok().stderr_has("nothing has changed");
    world.sandboxed(&[], r"printf 'two\033]0;x\007\n' >a; chmod 600 secret; git branch topic").ok();

    let patch =
        world.pis(["diff"]).ok().stdout_has("--- a/a\n+++ b/a").stdout_has("-one\n+two").lacks("\x1b");
    patch.stdout_has("mode 644 became 600: secret").stdout_has(".git/refs/heads/topic");
    world.pis(["diff", "--stat", "1"]).ok().stdout_has("1 file changed");
    world.pis(["diff", "--color", "always"]).ok().stdout_has("\x1b[31m-one").lacks("\x1b]");
    assert!(
        world.pis(["diff", "--json"]).ok().json()["changes"]
            .as_array()
            .unwrap()
            .iter()
            .any(|change| change["path"] == "a")
    );
    world.set_env("PAGER", "sed s/^/paged:/");
    let tmux = world.tmux();
    tmux.enter("pis diff");
    tmux.wait_for("paged:-one");
}

/// Calls `test` in a repository's main worktree and in a linked one, with each way of storing refs.
/// Its second argument runs a script in the other worktree.
fn beside_another_worktree(test: impl Fn(&World, &dyn Fn(&str) -> String)) {
    for format in ["files", "reftable"] {
        for (here, there) in [("project", "linked"), ("linked", "project")] {
            eprintln!("in {here}, with {format}");
            let mut world = World::new();
            world.git(["init", "--quiet", "--initial-branch=main", "--ref-format", format]);
            world.write("README.md", "# Project\n");
            world.commit("Start");
            let side = "git switch -qc side; git commit -q --allow-empty -m side; git switch -q -";
            world.sh(&format!("{side}; git worktree add -q ../linked")).ok();
            world.project = world.home.join(here);
            test(&world, &|script| world.sh(script).current_dir(world.home.join(there)).ok().text());
        }
    }
}

#[test]
fn an_undo_leaves_other_worktrees_work_alone() {
    beside_another_worktree(|world, other| {
        let ours =
            || world.sh("git status --porcelain --branch; git rev-parse HEAD side; git tag").ok().text();
        let theirs = || other("git fsck --no-dangling && git status --porcelain --branch && git reflog");
        let before = ours();
        let damage = "git commit -q --allow-empty -m agent && git branch -D side && git tag new &&
            git switch -qc side/way && rm README.md";
        world.sandboxed(&[], damage).ok();
        other("git switch -qc mine; echo x >x; git add x; git commit -qm mine; git pack-refs --all");
        let (damaged, expected) = (world.git(["for-each-ref"]), theirs());

        undo(world, &[]).stdout_has("refs/heads/side").stdout_has("not moved: refs/heads/mine");
        undo(world, &[]).stdout_has("Nothing differs");
        assert_eq!([ours(), theirs()], [before, expected.clone()]);
        undo(world, &["2"]);
        assert_eq!([world.git(["for-each-ref"]), theirs()], [damaged, expected]);
    });
}

#[test]
fn an_undo_keeps_what_another_worktree_has_stashed() {
    beside_another_worktree(|world, other| {
        let stash = |name: &str| format!("echo {name} >README.md; git stash -qm {name}");
        world.sh(&format!("{}; {}", stash("first"), stash("second"))).ok();
        world.sandboxed(&[], &format!("git stash drop -q stash@{{1}}; {}", stash("agent"))).ok();
        other(&format!("{}; git switch -q side; {}; git pack-refs --all", stash("mine"), stash("later")));
        let contents = || {
            let shown = world
                .sh("for name in $(git stash list --format=%gd); do git show $name:README.md; done")
                .ok();
            assert_eq!(shown.stderr, "");
            shown.text()
        };

        undo(world, &[]).stdout_has("refs/stash");
        assert_eq!(contents(), "later\nmine\nsecond\nfirst");
        assert!(other("git stash list").starts_with("stash@{0}: On side: later"));
        undo(world, &[]).stdout_has("Nothing differs");
        undo(world, &["2"]);
        assert_eq!(contents(), "later\nmine\nagent\nsecond");
    });
}

#[test]
fn damaged_refs_and_objects_come_back_beside_another_worktree() {
    beside_another_worktree(|world, _| {
        world.sh("echo x >README.md; git stash -q").ok();
        let before = state(world);
        for damage in [
            "git stash clear; git branch -D side; git reflog expire --expire=now --all; git gc -q --prune=now",
            "git tag new; touch packed-refs.lock reftable/tables.list.lock",
            "echo ../../x.ref >reftable/tables.list; rm -r refs",
        ] {
            let script = format!("cd $(git rev-parse --git-common-dir); {damage}; true");
            world.sandboxed(&[], "true").ok();
            world.sh(&script).ok();
            undo(world, &[]);
            let from_git = |state: String| state.split_once("\n## ").unwrap().1.to_owned();
            assert_eq!(from_git(state(world)), from_git(before.clone()), "{damage}");
        }
    });
}

#[test]
fn an_undo_does_not_reopen_a_merge_that_another_worktree_has_finished() {
    beside_another_worktree(|world, other| {
        other("git merge --no-ff --no-commit side");
        world.sandboxed(&[], "rm README.md").ok();
        let merged = other("git commit -qm merged; git status");

        undo(world, &[]);
        assert!(world.exists("README.md"));
        assert_eq!(other("git status"), merged);
    });
}

fn a_worktree_inside_a_bare_repository_is_undone_alone(mut world: World) {
    world.git_init();
    world.sh("git clone -q --bare . ../bare; cd ../bare; git worktree add one; git worktree add two").ok();
    world.project = world.home.join("bare/one");
    let before = state(&world);
    let damage = "echo x >README.md; touch new; git commit -qam agent && ! touch ../two/planted";
    world.sandboxed(&[], damage).ok();
    world.sh("touch ../two/mine; rm ../two/README.md").ok();

    undo(&world, &[]).lacks("bare/two");
    assert_eq!(state(&world), before);
    assert_eq!(world.sh("ls ../two").ok().text(), "mine");
}

on_engines_as_user!(a_worktree_inside_a_bare_repository_is_undone_alone);

#[test]
fn an_older_launch_in_a_subdirectory_is_not_taken_for_the_last() {
    let world = World::new();
    let (sub, other) = (world.mkdir("sub"), world.mkdir("other"));
    world.sandboxed(&[], "true").current_dir(&sub).ok();
    world.write("sub/work", "mine");
    world.sandboxed(&[], "touch sub/new").ok();

    world.pis(["undo", "-y"]).current_dir(&sub).run().code(125).stderr_has("the last launch was in");
    world.pis(["diff", "1"]).current_dir(&sub).ok().stdout_has("+mine");
    world.pis(["undo", "-y"]).current_dir(other).ok().stdout_has(&format!("of {}", world.project.display()));
    assert_eq!(world.sh("ls sub").ok().text(), "work");
}

#[test]
fn a_checkpoints_age_counts_from_the_last_launch_that_it_served() {
    let world = World::new();
    world.write("a", "one");
    world.sandboxed(&[], "true").ok();
    let age =
        format!("touch -d '40 days ago' {}/checkpoints/*/refs/checkpoints/1", world.data_dir().display());
    world.sh(&age).ok();
    world.sandboxed(&[], "rm a").ok();
    world.sandboxed(&[], "true").ok();
    world.pis(["gc"]).ok();
    world.pis(["diff", "1"]).ok().stdout_has("-one");

    world.sh(&age).ok();
    world.pis(["gc"]).ok();
    world.pis(["diff", "1"]).run().code(125).stderr_has("no checkpoint 1");
}

#[test]
fn a_running_pi_keeps_its_checkpoint_and_names_it_after_later_launches() {
    let world = World::new();
    world.write("a", "one");
    let model = Model::scripted([Reply::bash("rm a; truncate -s 100G huge"), Reply::text("finished")]);
    crate::pi::sign_in(&world, &model);
    let mut pi = world.pis(["project", "--mode", "rpc"]).start();
    pi.send("{\"type\":\"prompt\",\"message\":\"edit\"}\n");
    pi.wait_for("finished");
    world.write(".gitignore", "huge");
    world.sandboxed(&[], "rm .gitignore").ok();
    world.pis(["gc", "--older-than", "0s"]).ok();

    pi.wait().ok().stderr_has("2 files changed: `pis diff 1`").stderr_has("`pis undo 1`");
    undo(&world, &["1"]);
    assert_eq!(world.read("a"), "one");
}

#[test]
fn a_worktree_in_the_sandboxs_home_shields_no_branch() {
    let world = World::new();
    furnish(&world);
    let before = state(&world);
    let damage = "git worktree add -q ~/away unpushed && git -C ~/away reset -q --hard HEAD~3";
    world.sandboxed(&[], damage).ok();
    undo(&world, &[]);
    assert_eq!(state(&world), before);
}

#[test]
fn a_launch_stops_when_no_checkpoint_can_be_taken() {
    let mut world = World::new();
    world.sh("mkdir data; head -c 3000000 /dev/urandom >data/big").ok();
    let stops = |mut command: std::process::Command, cause: &str| {
        command.run().code(125).stderr_has(cause).stderr_has("--no-checkpoint").lacks("ran");
    };
    let store = world.mkdir(world.data_dir().join("checkpoints"));
    let mut full_disk = world.command("unshare");
    let script = r#"mount -t tmpfs -o size=1m none "$0" && exec setpriv --inh-caps=-all --ambient-caps=-all pis run -- echo ran"#;
    full_disk.args(["--map-current-user", "--keep-caps", "--mount", "sh", "-c", script]).arg(store);
    stops(full_disk, "free");

    let mut without_git = world.sandboxed(&[], "echo ran");
    without_git.env("PATH", "/absent");
    stops(without_git, "git is not installed");

    world.set_env("PIS_CHECKPOINT_SPACE", "2MB");
    stops(world.sandboxed(&[], "echo ran"), "data has 2.9 MiB");
    world.sandboxed(&["--no-checkpoint"], "echo ran").ok().stdout_has("ran");
    world.write(".gitignore", "data/\n");
    world.sandboxed(&[], "echo ran").ok().stdout_has("ran");
}

#[test]
fn storage_is_shared_and_bounded() {
    let mut world = World::new();
    let ids = |world: &World| -> Vec<u64> {
        let list = world.pis(["checkpoints", "--json"]).ok().json();
        list.as_array().unwrap().iter().map(|checkpoint| checkpoint["id"].as_u64().unwrap()).collect()
    };
    let gc = |world: &World, age: &str| {
        let rows = world.pis(["gc", "--json", "--older-than", age]).ok().json();
        rows.as_array().unwrap().iter().find(|row| row["kind"] == "checkpoints").unwrap().clone()
    };
    let scramble = "head -c 1000000 /dev/urandom >big";
    world.sh(scramble).ok();
    for script in ["cp big copy", "touch big", "rm copy"] {
        world.sandboxed(&[], script).ok();
    }
    assert_eq!(ids(&world), [1, 2, 3]);
    assert!(gc(&world, "30d")["kept"]["bytes"].as_u64().unwrap() < 1_500_000);

    world.set_env("PIS_CHECKPOINT_SPACE", "3MB");
    (0..5).for_each(|_| drop(world.sandboxed(&[], scramble).ok()));
    assert!(!ids(&world).contains(&1) && ids(&world).contains(&8));
    assert!(gc(&world, "30d")["kept"]["bytes"].as_u64().unwrap() <= 3_000_000);
    undo(&world, &[]);

    assert_eq!(gc(&world, "0s")["kept"]["count"], 0);
    assert!(ids(&world).is_empty());
}

/// Writes to the project as it loads.
const EXTENSION: &str =
    r#"import fs from "node:fs"; fs.writeFileSync("loaded", ""); export default () => {};"#;

fn pi_starts_during_the_checkpoint_and_whatever_could_write_waits(world: World) {
    world.write("a", "one\n");
    world.write(".early.mjs", EXTENSION);
    let model = Model::scripted([Reply::bash("echo two >a; touch b"), Reply::text("finished")]);
    crate::pi::sign_in(&world, &model);
    // This git holds the checkpoint up until it is told to go on.
    let go = world.home.join("go");
    world.script(
        world.bin.join("git"),
        &format!("until [ -e {} ]; do sleep 0.05; done; exec /usr/bin/git \"$@\"", go.display()),
    );

    let mut pi = world.pis(["project", "-e", "./.early.mjs", "--mode", "rpc"]).start();
    pi.send("{\"type\":\"prompt\",\"message\":\"edit\"}\n");
    // This is said only once Pi has come to its first extension.
    pi.wait_for("taking a checkpoint");
    assert_eq!(world.sh("ls; cat a").ok().text(), "a\none");
    world.write(go, "");
    pi.wait_for("finished");
    pi.wait().ok().stderr_has("3 files changed: `pis diff`").stderr_has("`pis undo`");
    undo(&world, &[]);
    assert_eq!(world.sh("ls; cat a").ok().text(), "a\none");
}

on_engines_as_user!(pi_starts_during_the_checkpoint_and_whatever_could_write_waits);

#[test]
fn pi_stops_when_no_checkpoint_can_be_taken() {
    let mut world = World::new();
    world.write("a", "one\n");
    let model = Model::scripted([Reply::bash("echo two >a"), Reply::text("finished")]);
    crate::pi::sign_in(&world, &model);
    world.set_env("PIS_CHECKPOINT_SPACE", "2");
    world.write(".early.mjs", EXTENSION);
    world.pis(["project", "-e", "./.early.mjs", "-p", "edit"]).run().code(125).stderr_has("--no-checkpoint");
    assert_eq!(world.sh("ls; cat a").ok().text(), "a\none");
}

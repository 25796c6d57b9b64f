//! Ordinary work raises no alarm.

use crate::support::{Run, World};

const ORDINARY_GIT: &str = r#"set -ex
    commit() { echo $1 >$1; git add -A; git commit -qm $1; }
    start=$(git branch --show-current)
    commit a; git switch -qc topic; commit b; git switch -q $start; commit c
    git switch -q topic; git rebase -q --exec 'sleep 0.3; echo >>/tmp/steps' $start~
    git rebase -q $start; test -s /tmp/steps
    echo more >>a; git stash -q; git stash pop -q; git commit -qam more
    git lfs track '*.bin'; commit big.bin; git show HEAD:big.bin | grep -q git-lfs
    git tag v1; git switch -q $start; git merge -q topic; git branch -d topic
    git gc -q; git worktree prune
    mkdir -p out; git init -q out/new; git -C out/new remote add origin https://example.com/a
    git clone -q . out/clone; git -C out/clone config user.name Other; git -C out/clone lfs pull
    git -c protocol.file.allow=always submodule -q update --init; test -f sub/README.md
    git -c protocol.file.allow=always submodule -q update; git -C sub commit -q --allow-empty -m d
    touch ignored.tmp; ! git status --short | grep ignored
"#;

/// A repository with LFS, global ignores, editor settings and a submodule that is not yet checked out.
fn furnish(world: &World) {
    world.write("~/.config/git/ignore", "*.tmp\n");
    world.write(".gitignore", "/out\n/library\n");
    world.write(".vscode/tasks.json", "{}");
    world.git_init();
    let script = "git lfs install; git clone -q . library
        git -c protocol.file.allow=always submodule -q add $PWD/library sub; git commit -qm sub
        git submodule -q deinit sub; git worktree add -q ../linked; git worktree add -q ../other";
    world.sh(&format!("set -e; {script}")).ok();
}

fn ordinary_git_works_in_a_clone(world: World) {
    furnish(&world);
    let script =
        format!("{ORDINARY_GIT}\ngit worktree add -q out/tree; git worktree remove --force out/tree");
    world.sandboxed(&[], &script).ok().lacks("pis: ");
    assert_eq!(world.git(["log", "-1", "--format=%an <%ae>"]), "Test User <test@example.com>");
    world.git(["-C", "../other", "status"]);
    world.git(["fsck"]);

    // With every submodule registered, the configuration is read-only again.
    let add = "git remote add up https://example.com/a";
    world.sandboxed(&[], add).run().fails().stderr_has("--write .git/config");
    world.sandboxed(&["--write", ".git/config"], add).ok().lacks("pis: ");
    world.sandboxed(&["--write", ".git/config"], "git config core.pager ./x").ok().stderr_has("`core.pager`");
    assert_eq!(
        world.git(["config", "--local", "--get-regexp", "pager|up.url"]),
        "remote.up.url https://example.com/a"
    );
    let add = "git -c protocol.file.allow=always submodule add $PWD/library second && git commit -qm second";
    world.sandboxed(&[], add).ok().lacks("set aside");
}

fn ordinary_git_works_in_a_linked_worktree(mut world: World) {
    furnish(&world);
    world.git(["submodule", "init"]);
    world.git(["config", "extensions.worktreeConfig", "true"]);
    let main = std::mem::replace(&mut world.project, world.home.join("linked"));
    world.sandboxed(&["--read", "../project/library"], ORDINARY_GIT).ok().lacks("set aside");
    assert_eq!(world.git(["log", "-1", "--format=%an %s"]), "Test User big.bin");

    let shared = "config hooks/pre-commit worktrees/other/config.worktree worktrees/linked/commondir modules/sub/config";
    let script = format!(
        "echo x >>.git && echo wrote; cd ../project/.git
         for p in {shared}; do echo x >>$p && echo wrote; done; printf '[core]\\npager=./x' >config.worktree"
    );
    world.sandboxed(&[], &script).ok().lacks("wrote").stderr_has("`core.pager`");
    assert!(!world.read(main.join(".git/config.worktree")).contains("pager"));
    world.git(["-C", "../other", "status"]);
}

#[test]
fn the_link_that_git_init_tries_is_left_alone() {
    let world = World::new();
    world.git_init();
    let output = world.sandboxed(&[], "ln -s testing .git/tAbC123; ln -s ../../outside .git/tAbC124").ok();
    output.stderr_has("set aside .git/tAbC124").lacks("tAbC123");
}

#[test]
fn files_that_only_look_guarded_can_be_written() {
    let world = World::new();
    world.git_init();
    world.script(
        ".git/hooks/pre-commit",
        "git diff --name-only | grep -E '(src/a.rs|src/b.rs)' || wc \\\n src/c.rs",
    );
    let existing = ["src/a.rs", "src/c.rs", ".run/pid"];
    existing.iter().for_each(|path| drop(world.write(path, "")));
    let new = ["src/config/a.ts", "src/info/a.ts", "src/hooks/update/index.ts", "bin/mise"];
    let paths = [&existing[..], &new].concat().join(" ");
    let script = format!("set -e; for p in {paths}; do mkdir -p $(dirname $p); echo x >$p; done");
    world.sandboxed(&[], &script).ok().lacks("pis: ");
}

on_engines!(ordinary_git_works_in_a_clone, ordinary_git_works_in_a_linked_worktree);

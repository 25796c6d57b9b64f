//! What the tests share.

mod dockerd;
mod downloads;
pub mod github;
pub mod model;
mod process;
pub mod services;
mod tmux;
mod world;

use std::time::{Duration, Instant};

pub use dockerd::Dockerd;
pub use downloads::Downloads;
pub use pis::profile::Engine;
pub use process::{Output, Process, Run};
pub use tmux::Tmux;
pub use world::{User, World};

/// How long anything may take, on a machine that is busy with other tests.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Asks until there is an answer, or until patience runs out.
pub fn poll<T>(mut ask: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        let answer = ask();
        if answer.is_some() || started.elapsed() > PATIENCE {
            return answer;
        }
        std::thread::sleep(
            (started.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(200)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    assert!(poll(|| holds().then_some(())).is_some(), "gave up waiting until {what}");
}

/// Makes four tests of each named `fn(World)`: on both engines, as root and as an ordinary user.
#[macro_export]
macro_rules! on_engines {
    ($($body:ident),+ $(,)?) => {$(
        $crate::in_worlds!($body: jail_as_root(Root, Jail), jail_as_user(Ordinary, Jail),
            container_as_root(Root, Container), container_as_user(Ordinary, Container));
    )+};
}

/// Makes two tests of each named `fn(World)`: one for each engine, as an ordinary user.
#[macro_export]
macro_rules! on_engines_as_user {
    ($($body:ident),+ $(,)?) => {$(
        $crate::in_worlds!($body: jail(Ordinary, Jail), container(Ordinary, Container));
    )+};
}

/// Makes two tests of each named `fn(World)`: as root and as an ordinary user, in the jail.
#[macro_export]
macro_rules! as_users {
    ($($body:ident),+ $(,)?) => {$(
        $crate::in_worlds!($body: as_root(Root, Jail), as_user(Ordinary, Jail));
    )+};
}

#[macro_export]
macro_rules! in_worlds {
    ($body:ident: $($name:ident($user:ident, $engine:ident)),+) => {
        mod $body {
            use $crate::support::{Engine, User, World};
            $(
                #[test]
                fn $name() {
                    super::$body(World::of(User::$user).on(Engine::$engine));
                }
            )+
        }
    };
}

//! No planted code: nothing that a sandbox writes makes git, Pi or an editor run code outside.
//!
//! [`trail`] lists what those programs read from a directory, wherever links and configuration
//! lead. Before a launch, [`survey`] turns what exists into read-only binds. During and after it,
//! [`Watch`] finds what is new, and the [`inspector`] moves that into the [`vault`].

mod activity;
mod atlas;
mod explain;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod harmless;
mod inspector;
mod ledger;
mod listing;
mod mentions;
mod reach;
mod report;
mod rules;
mod survey;
mod trail;
mod vault;
mod verdict;
mod watch;

pub use explain::{Explanation, explain};
pub use ledger::forget_gone;
pub use report::{Report, SetAside};
pub use survey::{Survey, survey};
pub use watch::Watch;

/// What an agent should know, so that it does not fight these walls.
pub const ADVICE: &str = "Git's configuration and hooks, .pi/, .envrc and editors' task files are protected: \
    existing ones are read-only and new ones are removed. Commits and branches work; ask the user to change those files.";

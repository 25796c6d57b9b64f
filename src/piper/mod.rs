//! Pied Piper: one change, from a request to a pull request.
//!
//! `state` decides, `ledger` saves, `feature` and `delivery` act on git and GitHub, and `team` runs
//! the agents. Every step is saved before it is taken, so `start` can finish whatever a crash cut short.

mod bench;
pub mod clean;
mod config;
mod delivery;
mod feature;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod ledger;
pub mod migrate;
mod recipe;
mod roles;
pub mod start;
pub mod state;
mod store;
mod team;
mod toolchains;
pub mod view;

pub use config::{Config, DEFAULT_MODE, Mode};
pub use roles::Launcher;
pub use store::Store;
pub use team::{Team, graph};

use crate::base::text::{self, clip};
use crate::base::{Result, locked};

/// Runs git, gh or a walk over files off the runtime. It finishes even if the caller is dropped.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// The first few of `items`, and how many are left.
fn some_of(items: impl IntoIterator<Item: std::fmt::Display>) -> String {
    text::some_of(items.into_iter().map(|item| clip(&item.to_string(), 300)), 20)
}

//! Working on a user's repository with files that a sandbox wrote.

mod checkout;
mod history;
mod private;
mod remote;
mod repo;
mod worktree;

pub use checkout::{Checkout, Snapshot};
pub use history::{Difference, Patch};
pub use repo::{Oid, Repo};
pub use worktree::Worktree;

use super::{Git, failure, records};

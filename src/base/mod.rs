//! What every other module shares: errors, settings, and careful file and text handling.

pub mod clock;
pub mod error;
pub mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod json;
pub mod json_path;
pub mod links;
pub mod outside;
pub mod parallel;
pub mod project;
pub mod settings;
pub mod text;
pub mod toml_file;
pub mod unlocked;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use error::{Context, Error, Result};
pub use project::Project;
pub use settings::Settings;

/// `length` random lowercase hexadecimal digits.
pub fn random_hex(length: usize) -> String {
    let mut bytes = vec![0; length.div_ceil(2)];
    getrandom::fill(&mut bytes).expect("the kernel supplies random bytes");
    text::hex(&bytes)[..length].to_owned()
}

/// No value behind one of our locks can be left half changed, so poisoning means nothing.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! What `scripts/services start` has prepared.

use std::path::PathBuf;

use nix::unistd::{User, getuid};

const MISSING: &str = "the test services are not running: use scripts/test, or `scripts/services start`";

pub fn dir() -> PathBuf {
    let default = || format!("/var/tmp/pis-test-{}", getuid()).into();
    let dir = std::env::var_os("PIS_TEST_SERVICES").map_or_else(default, PathBuf::from);
    dir.canonicalize().expect(MISSING)
}

/// The shared Pi runtime. No test may change it.
pub fn runtime_dir() -> PathBuf {
    dir().join("runtime")
}

pub fn docker_host() -> String {
    std::fs::read_to_string(dir().join("docker-host")).expect(MISSING).trim().to_owned()
}

pub fn ordinary_user() -> User {
    let user = if getuid().is_root() { User::from_name("pis-test") } else { User::from_uid(getuid()) };
    user.unwrap().expect(MISSING)
}

/// Where the shared runtime's node, rg and fd are.
pub fn runtime_bin() -> PathBuf {
    let mut settings = pis::base::Settings::for_home(&dir());
    settings.runtime_dir = runtime_dir();
    pis::pi::Runtime::find(&settings).unwrap().expect(MISSING).bin_dir()
}

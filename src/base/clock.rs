//! The time, and telling old files from new by their change time, which no sandbox can set back.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::Result;

const SECOND: i64 = 1_000_000_000;

/// Seconds since 1970.
pub fn seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// Nanoseconds since 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(i64);

impl Moment {
    /// No later change to a file is stamped before this. The system's clock would not do: files
    /// are stamped from a coarser one, which lags it.
    pub fn of_next_change() -> Result<Self> {
        let probe = File::from(memfd_create(c"clock", MFdFlags::MFD_CLOEXEC)?);
        // From Linux 6.13, changing a file whose time has been read moves the coarse clock up to now.
        for length in 1..=2 {
            probe.metadata()?;
            probe.set_len(length)?;
        }
        let metadata = probe.metadata()?;
        Ok(Self(metadata.ctime() * SECOND + metadata.ctime_nsec()))
    }

    pub fn now() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as i64))
    }

    /// The latest that the file can have changed. Some file systems keep only every other second.
    pub fn changed(metadata: &Metadata) -> Self {
        Self::stamped(metadata.ctime(), metadata.ctime_nsec())
    }

    /// As [`Moment::changed`], from the two parts of a change time.
    pub fn stamped(seconds: i64, nanoseconds: i64) -> Self {
        let fraction = if nanoseconds == 0 { 2 * SECOND } else { nanoseconds };
        Self(seconds.saturating_mul(SECOND).saturating_add(fraction))
    }

    pub fn earlier_by(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_nanos() as i64))
    }
}

//! Spreading many small system calls over the machine's cores.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};

use super::locked;

const BATCH: usize = 8;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get).min(8));

/// `work` applied to each of `items`, in their order.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    if items.len() <= 2 * BATCH {
        return items.iter().map(work).collect();
    }
    let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let take_batches = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(batch) = items.chunks(BATCH).nth(index) else { return };
            let results: Vec<_> = batch.iter().map(&work).collect();
            locked(&done).push((index, results));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..*THREADS {
            // If no thread can be had, this one does it all.
            let _ = std::thread::Builder::new().spawn_scoped(scope, take_batches);
        }
        take_batches();
    });
    let mut done = std::mem::take(&mut *locked(&done));
    done.sort_unstable_by_key(|(index, _)| *index);
    done.into_iter().flat_map(|(_, results)| results).collect()
}

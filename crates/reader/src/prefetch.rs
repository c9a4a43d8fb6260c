//! Runs reads ahead of their consumer, so that storage, upload, decode and the consumer overlap.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

struct Lane<I, T> {
    requests: Sender<I>,
    results: Receiver<T>,
    thread: JoinHandle<()>,
}

struct Prefetch<S: Iterator, T> {
    requests: S,
    /// The lanes that have a request, oldest first.
    busy: VecDeque<Lane<S::Item, T>>,
}

/// Calls `read` on each request, at most `depth` ahead of the consumer, and yields the results in order.
///
/// Dropping the iterator waits for the reads that have started. A panic in `read` reaches the consumer.
///
/// ```no_run
/// use slidegate::{Options, Reader, Region, prefetch};
///
/// let slide = Reader::new(Options::default().gpu(0)).open("slide.svs")?;
/// let rows = (0..100).map(|row| (0..64).map(|column| Region::new(0, column * 256, row * 256, 256, 256)).collect());
/// for batch in prefetch(rows, 3, move |regions: Vec<Region>| slide.read_device(&regions)) {
///     println!("{:#x}", batch?.pixels.address());
/// }
/// # Ok::<(), slidegate::Error>(())
/// ```
pub fn prefetch<I: Send + 'static, T: Send + 'static>(
    requests: impl IntoIterator<Item = I>,
    depth: usize,
    read: impl Fn(I) -> T + Send + Sync + 'static,
) -> impl Iterator<Item = T> {
    let (mut requests, read) = (requests.into_iter().fuse(), Arc::new(read));
    let start = |first: I| {
        let ((requests, inbox), (outbox, results), read) = (channel(), channel(), read.clone());
        let work = move || {
            _ = std::iter::once(first).chain(inbox).try_for_each(|request| outbox.send(read(request)))
        };
        Lane { requests, results, thread: std::thread::spawn(work) }
    };
    let busy = requests.by_ref().take(depth.max(1)).map(start).collect();
    Prefetch { requests, busy }
}

impl<I, T> Lane<I, T> {
    fn stop(self) -> std::thread::Result<()> {
        drop(self.requests);
        self.thread.join()
    }
}

impl<S: Iterator, T> Iterator for Prefetch<S, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let lane = self.busy.pop_front()?;
        let result = lane.results.recv().ok();
        if result.is_some() && self.requests.next().is_some_and(|request| lane.requests.send(request).is_ok())
        {
            self.busy.push_back(lane);
        } else if let Err(panic) = lane.stop() {
            std::panic::resume_unwind(panic);
        }
        result
    }
}

impl<S: Iterator, T> Drop for Prefetch<S, T> {
    fn drop(&mut self) {
        self.busy.drain(..).for_each(|lane| _ = lane.stop());
    }
}

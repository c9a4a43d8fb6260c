//! Runs reads ahead of their consumer, so that storage, upload, decode and the consumer overlap.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::task::Poll;
use std::time::Duration;

use slidegate_core::{KeptThreads, Task};

/// The batches that are ahead of their consumer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadAhead {
    /// Those that are being read.
    pub reading: usize,
    /// Those that wait to be taken.
    pub ready: usize,
}

/// A thread that serves one request at a time. Its task ends when `requests` is dropped.
struct ReadThread<I, T> {
    requests: Sender<I>,
    results: Receiver<T>,
    task: Task<()>,
}

/// The results of `read`, in the order of the requests.
pub(crate) struct Prefetch<S: Iterator, T> {
    /// `None` once they have run out, or the reads were stopped.
    requests: Option<S>,
    read: Arc<dyn Fn(S::Item) -> T + Send + Sync>,
    /// How many requests are under way or waiting to be taken. It can be changed at any time.
    pub depth: usize,
    /// The requests whose reads have not ended.
    unfinished: Arc<AtomicUsize>,
    /// Oldest request first.
    busy: VecDeque<ReadThread<S::Item, T>>,
    /// The oldest request's result, once it has come. It holds `None` if the read panicked.
    arrived: Option<Option<T>>,
    idle: Vec<ReadThread<S::Item, T>>,
    ending: Vec<Task<()>>,
    threads: Arc<KeptThreads>,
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
    let threads = Arc::new(KeptThreads::new("slidegate-read"));
    let mut results =
        Prefetch::start(threads, requests.into_iter(), depth, read).expect("the system gives a thread");
    std::iter::from_fn(move || {
        loop {
            if let Poll::Ready(result) = results.poll(Duration::MAX) {
                return result;
            }
        }
    })
}

impl<S: Iterator<Item: Send + 'static>, T: Send + 'static> Prefetch<S, T> {
    /// Starts the first reads. It fails only if the system gives no thread at all.
    pub fn start(
        threads: Arc<KeptThreads>,
        requests: S,
        depth: usize,
        read: impl Fn(S::Item) -> T + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (unfinished, busy, arrived, idle, ending) = Default::default();
        let (requests, read) = (Some(requests), Arc::new(read));
        let mut prefetch = Self { requests, read, depth, unfinished, busy, arrived, idle, ending, threads };
        prefetch.idle.push(prefetch.spawn()?);
        prefetch.send_requests();
        Ok(prefetch)
    }

    fn spawn(&self) -> io::Result<ReadThread<S::Item, T>> {
        let ((requests, inbox), (outbox, results), read) = (channel(), channel(), self.read.clone());
        let unfinished = self.unfinished.clone();
        let serve = move || {
            for request in inbox {
                let result = read(request);
                unfinished.fetch_sub(1, Ordering::Relaxed);
                if outbox.send(result).is_err() {
                    return;
                }
            }
        };
        Ok(ReadThread { requests, results, task: self.threads.spawn(serve)? })
    }

    fn send_requests(&mut self) {
        while self.requests.is_some() && self.busy.len() < self.depth.max(1) {
            let Some(thread) = self.idle.pop().or_else(|| self.spawn().ok()) else { return };
            match self.requests.as_mut().and_then(Iterator::next) {
                Some(request) => {
                    self.unfinished.fetch_add(1, Ordering::Relaxed);
                    // A thread that has panicked is found out when its result is due.
                    _ = thread.requests.send(request);
                    self.busy.push_back(thread);
                }
                None => {
                    self.requests = None;
                    self.idle.push(thread);
                }
            }
        }
    }

    /// Whether the next result, or the end, has come within `timeout`. It takes no lock that a read takes.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        let Some(oldest) = self.busy.front() else { return true };
        if self.arrived.is_none() {
            self.arrived = match oldest.results.recv_timeout(timeout) {
                Err(RecvTimeoutError::Timeout) => None,
                result => Some(result.ok()),
            };
        }
        self.arrived.is_some()
    }

    /// The next result, `None` after the last, or `Pending` if it does not come within `timeout`.
    pub fn poll(&mut self, timeout: Duration) -> Poll<Option<T>> {
        if !self.wait(timeout) {
            return Poll::Pending;
        }
        let Some(result) = self.arrived.take() else { return Poll::Ready(None) };
        let thread = self.busy.pop_front().expect("it was just looked at");
        let Some(result) = result else {
            std::panic::resume_unwind(thread.task.join().expect_err("only a panic ends a busy thread"));
        };
        self.idle.push(thread);
        self.send_requests();
        Poll::Ready(Some(result))
    }
}

impl<S: Iterator, T> Prefetch<S, T> {
    /// How many results are still being read, and how many wait to be taken.
    pub fn read_ahead(&self) -> ReadAhead {
        let reading = self.unfinished.load(Ordering::Relaxed);
        ReadAhead { reading, ready: self.busy.len().saturating_sub(reading) }
    }

    /// The requests that are still to come.
    pub fn requests(&self) -> Option<&S> {
        self.requests.as_ref()
    }

    /// As [`Self::requests`], to change them.
    pub fn requests_mut(&mut self) -> Option<&mut S> {
        self.requests.as_mut()
    }

    /// Lets no more reads begin, and does not wait for those that have.
    pub fn stop(&mut self) {
        (self.requests, self.arrived) = (None, None);
        self.ending.extend(self.busy.drain(..).chain(self.idle.drain(..)).map(|thread| thread.task));
    }

    /// Whether it has been stopped, and every read has ended.
    pub fn is_finished(&self) -> bool {
        self.busy.is_empty() && self.idle.is_empty() && self.ending.iter().all(Task::is_finished)
    }
}

impl<S: Iterator, T> Drop for Prefetch<S, T> {
    fn drop(&mut self) {
        self.stop();
        self.ending.drain(..).for_each(|task| _ = task.join());
    }
}

//! Threads for the work that is kept off the consumer's: opening slides, fetching ahead, and closing.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use crate::{Interrupt, fork};

type BackgroundJob = Box<dyn FnOnce() + Send>;

/// Hands out jobs, which are begun in order.
#[derive(Clone)]
pub(super) struct BackgroundQueue(Sender<BackgroundJob>);

impl BackgroundQueue {
    /// Has `work` done on `value`, unless all its owners have let go of it by then.
    pub fn prepare<T: Send + Sync + 'static>(&self, value: &Arc<T>, work: fn(&T)) {
        let value = Arc::downgrade(value);
        _ = self.0.send(Box::new(move || _ = value.upgrade().inspect(|value| work(value))));
    }

    /// Has `value` dropped.
    pub fn release(&self, value: impl Send + 'static) {
        _ = self.0.send(Box::new(move || drop(value)));
    }
}

/// The threads end when every [`BackgroundQueue`] has been dropped.
pub(super) struct BackgroundThreads {
    inbox: Arc<Mutex<Receiver<BackgroundJob>>>,
    stopped: Interrupt,
    threads: Vec<JoinHandle<()>>,
}

fn run_jobs(inbox: &Mutex<Receiver<BackgroundJob>>) {
    while let Some(job) = inbox.lock().ok().and_then(|inbox| inbox.recv().ok()) {
        fork::reading(job);
    }
}

impl BackgroundThreads {
    /// `stopped` ends the jobs' waits for servers.
    pub fn new(stopped: &Interrupt) -> (Self, BackgroundQueue) {
        let (outbox, inbox) = channel();
        let inbox = Arc::new(Mutex::new(inbox));
        (Self { inbox, stopped: stopped.clone(), threads: Vec::new() }, BackgroundQueue(outbox))
    }

    /// Gives the number of threads. If the system refuses them, each batch opens its own slides.
    pub fn grow_to(&mut self, threads: usize) -> usize {
        for _ in self.threads.len()..threads {
            let (inbox, stopped) = (self.inbox.clone(), self.stopped.clone());
            let builder = std::thread::Builder::new().name("slidegate-ahead".to_owned());
            self.threads.extend(builder.spawn(move || stopped.watch(|| run_jobs(&inbox))));
        }
        self.threads.len()
    }

    pub fn are_finished(&self) -> bool {
        self.threads.iter().all(JoinHandle::is_finished)
    }

    pub fn join(&mut self) {
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

//! Threads for the work that is kept off the consumer's: opening slides, fetching ahead, and closing.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use crate::{Interrupt, fork};

type Chore = Box<dyn FnOnce() + Send>;

/// Hands out chores, which are begun in order.
#[derive(Clone)]
pub(super) struct Chores(Sender<Chore>);

impl Chores {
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

/// The threads end when every [`Chores`] has been dropped.
pub(super) struct ChoreThreads {
    inbox: Arc<Mutex<Receiver<Chore>>>,
    stopped: Interrupt,
    threads: Vec<JoinHandle<()>>,
}

fn do_chores(inbox: &Mutex<Receiver<Chore>>) {
    while let Some(chore) = inbox.lock().ok().and_then(|inbox| inbox.recv().ok()) {
        fork::reading(chore);
    }
}

impl ChoreThreads {
    /// `stopped` ends the chores' waits for servers.
    pub fn new(stopped: &Interrupt) -> (Self, Chores) {
        let (outbox, inbox) = channel();
        let inbox = Arc::new(Mutex::new(inbox));
        (Self { inbox, stopped: stopped.clone(), threads: Vec::new() }, Chores(outbox))
    }

    /// Gives the number of threads. If the system refuses them, each batch opens its own slides.
    pub fn grow_to(&mut self, threads: usize) -> usize {
        for _ in self.threads.len()..threads {
            let (inbox, stopped) = (self.inbox.clone(), self.stopped.clone());
            let builder = std::thread::Builder::new().name("slidegate-ahead".to_owned());
            self.threads.extend(builder.spawn(move || stopped.watch(|| do_chores(&inbox))));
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

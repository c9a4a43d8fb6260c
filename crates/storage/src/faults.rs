//! Makes chosen operations on files fail, for tests. An operation is one opening, listing, status check or read.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
pub use rustix::io::Errno;

/// How one operation fails.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Its first try fails, and the next one works.
    Once(Errno),
    /// Every try fails.
    Always(Errno),
}

struct Rule {
    folder: PathBuf,
    operations: AtomicU64,
    choose: Box<dyn Fn(u64) -> Option<Fault> + Send + Sync>,
}

static RULES: Mutex<Vec<Arc<Rule>>> = Mutex::new(Vec::new());
/// Keeps the lock above out of programs that were built beside the tests.
static EVER_INJECTED: AtomicBool = AtomicBool::new(false);

/// Faults that last until this is dropped.
pub struct Injection(Arc<Rule>);

impl Injection {
    /// The operations that have begun so far.
    pub fn operations(&self) -> u64 {
        self.0.operations.load(Ordering::SeqCst)
    }
}

impl Drop for Injection {
    fn drop(&mut self) {
        RULES.lock().retain(|rule| !Arc::ptr_eq(rule, &self.0));
    }
}

/// Numbers the operations on anything under `folder` from 0, and asks `choose` whether each one fails.
pub fn inject(folder: &Path, choose: impl Fn(u64) -> Option<Fault> + Send + Sync + 'static) -> Injection {
    let rule = Rule { folder: folder.to_owned(), operations: AtomicU64::new(0), choose: Box::new(choose) };
    let rule = Arc::new(rule);
    RULES.lock().push(rule.clone());
    EVER_INJECTED.store(true, Ordering::SeqCst);
    Injection(rule)
}

/// What is in store for one operation.
pub(crate) struct Injected(Option<Fault>);

impl Injected {
    pub fn take_failure(&mut self) -> io::Result<()> {
        match self.0 {
            None => Ok(()),
            Some(Fault::Always(errno)) => Err(errno.into()),
            Some(Fault::Once(errno)) => {
                self.0 = None;
                Err(errno.into())
            }
        }
    }

    /// A failure that is known to last is not waited for.
    pub fn shorten(&self, pause: Duration) -> Duration {
        if self.0.is_some() { Duration::ZERO } else { pause }
    }
}

pub(crate) fn next(path: &Path) -> Injected {
    if !EVER_INJECTED.load(Ordering::SeqCst) {
        return Injected(None);
    }
    let rule = RULES.lock().iter().find(|rule| path.starts_with(&rule.folder)).cloned();
    Injected(rule.and_then(|rule| (rule.choose)(rule.operations.fetch_add(1, Ordering::SeqCst))))
}

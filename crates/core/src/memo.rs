//! A value that is made once, when it is first wanted, by a step that can fail.

use std::sync::{Mutex, OnceLock};

use crate::{Error, ErrorClass, Result};

/// Remembers a value, or an error that would only come again. A failure of the system is never remembered.
#[derive(Debug)]
pub struct Memo<T> {
    result: OnceLock<Result<T>>,
    making: Mutex<()>,
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self { result: OnceLock::new(), making: Mutex::new(()) }
    }
}

impl<T> Memo<T> {
    /// The value, if it has been made.
    pub fn get(&self) -> Option<&T> {
        self.result.get()?.as_ref().ok()
    }

    /// The value, which only one thread at a time tries to make.
    pub fn get_or_make(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        if self.result.get().is_none() {
            let _turn = self.making.lock();
            if self.result.get().is_none() {
                match make() {
                    Err(error) if error.class() == ErrorClass::System => return Err(error),
                    lasting => _ = self.result.set(lasting),
                }
            }
        }
        self.result.wait().as_ref().map_err(Error::clone)
    }
}

#[test]
fn only_a_failure_of_the_system_is_tried_again() {
    let [of_system, of_data] = [Error::new(crate::ErrorKind::NoDriver, "none"), Error::malformed("bad")];
    let memo = Memo::default();
    assert_eq!(memo.get_or_make(|| Err(of_system.clone())), Err(of_system));
    assert_eq!((memo.get_or_make(|| Ok(1)), memo.get_or_make(|| Ok(2))), (Ok(&1), Ok(&1)));
    let memo = Memo::default();
    assert_eq!(memo.get_or_make(|| Err(of_data.clone())), memo.get_or_make(|| Ok(1)));
}

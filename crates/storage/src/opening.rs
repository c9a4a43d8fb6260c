//! The opening of one slide, during which its containers ask for its files by name, again and again.
//!
//! An [`Opening`] holds the address's secrets, the settings and the objects that were opened so far, for the calls
//! of [`crate::open`], [`crate::metadata`] and [`crate::list`] on its thread. Containers are given only its
//! [name](Opening::name), so nothing that they report can hold a secret.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use slidegate_core::{Error, ErrorKind, Result, Source, Workers};

use crate::StorageOptions;
use crate::address::Address;
use crate::header_cache::HeaderCache;
use crate::remote::{self, Entry};

/// A series is opened by looking at every file of its folder, so this many are fetched at once.
const OPENED_AT_ONCE: usize = 32;
/// The most files of a folder whose first bytes are fetched ahead.
const OPENED_AHEAD: usize = 1024;

thread_local! {
    static CURRENT: RefCell<Option<Rc<State>>> = const { RefCell::new(None) };
}

struct State {
    options: StorageOptions,
    /// The address as the caller gave it.
    given: Option<Address>,
    /// The slide is a caller's object, which has no folder.
    is_object: bool,
    entries: RefCell<HashMap<PathBuf, Entry>>,
}

/// While this lives, each object of a slide is opened once, and its headers are read through a cache.
pub struct Opening {
    name: PathBuf,
    state: Rc<State>,
    outer: Option<Rc<State>>,
}

impl Opening {
    fn begin(name: PathBuf, state: State) -> Self {
        let state = Rc::new(state);
        Self { name, outer: CURRENT.replace(Some(state.clone())), state }
    }

    /// Begins to open a path or an address.
    pub fn new(path: &Path, options: &StorageOptions) -> Self {
        let (options, given) = (options.clone(), Address::parse(path));
        let state = State { options, given, is_object: false, entries: RefCell::default() };
        Self::begin(crate::without_secrets(path), state)
    }

    /// Begins to open a caller's own source, which messages will call `name`.
    pub fn of_source(name: &Path, source: Source) -> Self {
        let name = crate::without_secrets(name);
        let entries = HashMap::from([(name.clone(), Entry::Object(HeaderCache::new(source)))]);
        let options = StorageOptions::default();
        Self::begin(name, State { options, given: None, is_object: true, entries: entries.into() })
    }

    /// The path to give to containers, and to show.
    pub fn name(&self) -> &Path {
        &self.name
    }

    /// Whether the slide is in the file system, where a library that takes only paths can reach it.
    pub fn is_local(&self) -> bool {
        self.state.given.is_none() && !self.state.is_object
    }
}

impl Drop for Opening {
    fn drop(&mut self) {
        CURRENT.set(self.outer.take());
        self.state.entries.borrow().values().for_each(Entry::release);
    }
}

fn current() -> Option<Rc<State>> {
    CURRENT.with_borrow(Clone::clone)
}

impl State {
    fn with_secrets(&self, address: Address) -> Address {
        match &self.given {
            Some(given) => address.with_secrets_of(given),
            None => address,
        }
    }
}

/// What `path` leads to, or `None` if it is a path of the file system.
pub(crate) fn entry(path: &Path) -> Result<Option<Entry>> {
    let Some(state) = current() else {
        let entry = Address::parse(path).map(|address| remote::open(&address, &StorageOptions::default()));
        return entry.transpose().inspect(|entry| entry.iter().for_each(Entry::release));
    };
    if let Some(entry) = state.entries.borrow().get(path) {
        return Ok(Some(entry.clone()));
    }
    let Some(address) = Address::parse(path) else { return Ok(None) };
    let entry = remote::open(&state.with_secrets(address), &state.options)?;
    state.entries.borrow_mut().insert(path.to_owned(), entry.clone());
    Ok(Some(entry))
}

/// The entries of `folder`, or `None` if it is a path of the file system.
pub(crate) fn list(folder: &Path) -> Result<Option<Vec<PathBuf>>> {
    let state = current();
    if let Some(state) = &state {
        if state.is_object {
            return Err(Error::new(ErrorKind::Unsupported, "a file object has no folder"));
        }
        if state.given.as_ref().is_some_and(Address::has_query) {
            return Err(Error::new(ErrorKind::Unsupported, "an address with a query has no folder"));
        }
    }
    let Some(folder) = Address::parse(folder) else { return Ok(None) };
    let Some(state) = state else {
        // The names keep the folder's login, since nothing else will remember it.
        let listed = remote::list(&folder, &StorageOptions::default())?;
        return Ok(Some(listed.iter().map(Address::name_with_login).collect()));
    };
    let (options, listed) = (&state.options, remote::list(&state.with_secrets(folder), &state.options)?);
    let is_new = |address: &&Address| !state.entries.borrow().contains_key(&address.name());
    let ahead: Vec<_> = listed.iter().filter(is_new).take(OPENED_AHEAD).collect();
    let opened = Workers::new(OPENED_AT_ONCE).try_run(ahead.len(), |opened: &mut Vec<_>, index| {
        match remote::open(ahead[index], options) {
            Ok(entry) => opened.push((ahead[index].name(), entry)),
            // The container decides what a missing or forbidden file means, when it asks for it.
            Err(error) if error.known_cause().is_some() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    })?;
    state.entries.borrow_mut().extend(opened.into_iter().flatten());
    Ok(Some(listed.iter().map(Address::name).collect()))
}

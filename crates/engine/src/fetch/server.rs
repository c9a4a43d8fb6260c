//! Fetches from servers, for a read that is under way or ahead of one.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use slidegate_codec::StoredTile;
use slidegate_core::{ImagePatch, Plan, PlannedTile, Rect, Result};

use super::Origin;
use crate::held::{Claim, Delivery, HeldPart};
use crate::level::Binding;
use crate::runs::{Key, Part, Runs};
use crate::{Engine, Level, Request};

type PartsByKey = HashMap<Key, HeldPart>;

thread_local! {
    /// What was fetched ahead for the reads that this thread is making.
    static SERVED: RefCell<Option<Arc<PartsByKey>>> = const { RefCell::new(None) };
}

/// Tiles that were fetched before their read.
#[derive(Default)]
pub struct FetchedAhead {
    parts: Arc<PartsByKey>,
    /// The bytes that were fetched for it, and not for another read.
    pub bytes: usize,
    /// The requests that brought those bytes.
    pub requests: usize,
}

impl FetchedAhead {
    /// Whether none of the tiles had to come from a server.
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Runs `reads`. Those that it makes on this thread find these tiles in memory.
    pub fn serve<T>(&self, reads: impl FnOnce() -> T) -> T {
        struct Restore(Option<Arc<PartsByKey>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                SERVED.set(self.0.take());
            }
        }
        let _earlier = Restore(SERVED.replace(Some(self.parts.clone())));
        reads()
    }
}

/// Makes a claim's requests, all at once.
fn deliver(engine: &Engine, runs: &Runs<'_>, delivery: Delivery) -> Result<()> {
    delivery.deliver(runs.bytes(), |mut block| {
        let places: Vec<_> =
            runs.list.iter().filter_map(|run| block.split_off_mut(..run.len)).map(Mutex::new).collect();
        let read = |(): &mut (), index: usize| runs.list[index].read(&mut places[index].lock());
        engine.fetchers.try_run(runs.list.len(), read).map(drop)
    })
}

/// Gives the parts, in order, once all of them have arrived.
pub(super) fn fetch(engine: &Engine, parts: &[Part<'_>]) -> Result<Vec<HeldPart>> {
    let mut known: Vec<_> = SERVED
        .with_borrow(|served| parts.iter().map(|part| served.as_ref()?.get(&part.key()).cloned()).collect());
    // If another thread's fetch fails, this one asks for those parts itself.
    while known.iter().any(|part| part.as_ref().and_then(HeldPart::wait).is_none()) {
        let Claim { parts, runs, delivery } = engine.held.claim(parts, &known);
        deliver(engine, &runs, delivery)?;
        known = parts.into_iter().map(Some).collect();
    }
    Ok(known.into_iter().flatten().collect())
}

impl Level {
    /// Whether its tiles come from a server, so that [`Engine::fetch_ahead`] has work to do.
    pub fn is_on_server(&self) -> bool {
        self.image().is_some_and(|image| image.sources.iter().any(|it| Origin::of(it) == Origin::Server))
    }
}

impl Engine {
    /// Fetches up to `most_bytes` of what reading `requests` would ask servers for. It decodes nothing, and takes no
    /// memory but that of the stored bytes. A failure is left for the read to meet.
    pub fn fetch_ahead(&self, requests: &[Request<'_>], most_bytes: usize) -> FetchedAhead {
        self.try_to_fetch_ahead(requests, most_bytes).unwrap_or_default()
    }

    fn try_to_fetch_ahead(&self, requests: &[Request<'_>], most_bytes: usize) -> Result<FetchedAhead> {
        let (mut levels, mut images, mut patches) = (Vec::<&Level>::new(), Vec::new(), Vec::new());
        // A level that comes again after another is planned again, and its tiles are still fetched once.
        for alike in requests.chunk_by(|a, b| std::ptr::eq(a.level, b.level)) {
            let level = alike[0].level;
            let Some(image) = level.image().filter(|_| level.is_on_server()) else { continue };
            let index = images.len();
            patches.extend(alike.iter().map(|request| ImagePatch { image: index, patch: request.patch }));
            levels.push(level);
            images.push(image);
        }
        if patches.is_empty() {
            return Ok(FetchedAhead::default());
        }
        let (plan, mut parts, mut bytes) = (Plan::new(images, &patches)?, Vec::new(), 0);
        for &PlannedTile { image, tile, window, .. } in &plan.tiles {
            let (level, image) = (levels[image], plan.images[image]);
            let uses_cache = self.settings.tile_cache_bytes > 0 && level.cached;
            if uses_cache && self.is_cached(level, tile)? {
                continue;
            }
            let window = if uses_cache { Rect::whole(image.visible(tile)) } else { window };
            let Ok(stored) = StoredTile::locate(image, tile, window) else { continue };
            bytes += stored.bytes() as usize;
            if bytes > most_bytes {
                break;
            }
            parts.extend(stored.parts().iter().map(|&stored| Part { level, image, tile, stored }));
        }
        let Claim { parts: held, runs, delivery } = self.held.claim(&parts, &[]);
        deliver(self, &runs, delivery)?;
        let parts = Arc::new(parts.iter().map(Part::key).zip(held).collect());
        Ok(FetchedAhead { parts, bytes: runs.bytes(), requests: runs.list.len() })
    }

    fn is_cached(&self, level: &Level, tile: u64) -> Result<bool> {
        Ok(match &level.binding {
            Binding::Cpu(image) => {
                self.host_cache.as_ref().is_some_and(|cache| cache.get(&image.key(tile)).is_some())
            }
            Binding::Gpu(on_gpu) => {
                self.device_cache()?.is_some_and(|cache| cache.lock().get(&on_gpu.image.key(tile)).is_some())
            }
            Binding::External(_) => false,
        })
    }
}

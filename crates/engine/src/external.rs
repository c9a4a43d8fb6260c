//! Spreads the patches of levels that another library reads over the engine's threads.

use std::ops::Range;

use parking_lot::Mutex;
use slidegate_core::{ImagePatch, Outcome, Patch, PatchStatus, Result, Stats};

use crate::Engine;
use crate::group::Group;
use crate::level::Binding;

/// A read can be interrupted only between runs.
const LONGEST_RUN: usize = 32;

fn touch(a: &ImagePatch, b: &ImagePatch) -> bool {
    let (first, second) = (a.patch.region(), b.patch.region());
    a.image == b.image
        && first.x.abs_diff(second.x) <= first.width.into()
        && first.y.abs_diff(second.y) <= first.height.into()
}

/// The patches that one thread takes at a time. Neighbours share tiles, which the library's cache spares it from
/// decoding twice only if one is read after the other.
fn runs(patches: &[ImagePatch], threads: usize) -> Vec<Range<usize>> {
    let (longest, mut end) = (patches.len().div_ceil(threads).min(LONGEST_RUN), 0);
    let mut runs = Vec::new();
    for run in patches.chunk_by(touch).flat_map(|neighbours| neighbours.chunks(longest)) {
        runs.push(end..end + run.len());
        end += run.len();
    }
    runs
}

pub(crate) fn read(
    engine: &Engine,
    group: &Group<'_>,
    output: &mut [u8],
    finished: &(dyn Fn(usize, &[u8]) + Sync),
) -> Result<Outcome> {
    let slot = |pixels| Mutex::new((pixels, PatchStatus::Complete));
    let slots: Vec<_> = Patch::split(&group.places(), output)?.into_iter().map(slot).collect();
    let runs = runs(&group.patches, engine.workers().threads());
    let costs = engine.workers().try_run(runs.len(), |cost: &mut Stats, run| {
        for index in runs[run].clone() {
            let (wanted, (pixels, status)) = (&group.patches[index], &mut *slots[index].lock());
            let level = group.levels[wanted.image];
            let Binding::External(reader) = &level.binding else { unreachable!("groups are by binding") };
            *status = reader.read(wanted.patch.region(), pixels, cost).map_err(|error| level.blame(error))?;
            finished(index, pixels);
        }
        Ok(())
    })?;
    let statuses = slots.into_iter().map(|slot| slot.into_inner().1).collect();
    Ok(Outcome::new(statuses, costs.into_iter().sum()))
}

#[test]
fn neighbours_stay_together_until_a_thread_has_its_share() {
    let places = [(0, 0), (0, 10), (0, 20), (0, 30), (0, 41), (1, 41)];
    let patches = Patch::pack(&places.map(|(_, x)| slidegate_core::Region::new(0, x, 5, 10, 10))).unwrap();
    let patches: Vec<_> =
        places.iter().zip(patches).map(|(&(image, _), patch)| ImagePatch { image, patch }).collect();
    assert_eq!(runs(&patches, 2), [0..3, 3..4, 4..5, 5..6]);
    assert_eq!(runs(&patches, 16).len(), 6);
}

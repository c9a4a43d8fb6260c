//! Spreads the patches of levels that another library reads over the engine's threads.

use parking_lot::Mutex;
use slidegate_core::{Outcome, Patch, PatchStatus, Result, Stats};

use crate::Engine;
use crate::group::Group;
use crate::level::Binding;

pub(crate) fn read(
    engine: &Engine,
    group: &Group<'_>,
    output: &mut [u8],
    finished: &(dyn Fn(usize, &[u8]) + Sync),
) -> Result<Outcome> {
    let slot = |pixels| Mutex::new((pixels, PatchStatus::Complete));
    let slots: Vec<_> = Patch::split(&group.places(), output)?.into_iter().map(slot).collect();
    let costs = engine.workers().try_run(slots.len(), |cost: &mut Stats, index| {
        let (wanted, (pixels, status)) = (&group.patches[index], &mut *slots[index].lock());
        let level = group.levels[wanted.image];
        let Binding::External(reader) = &level.binding else { unreachable!("groups are by binding") };
        *status = reader.read(wanted.patch.region(), pixels, cost).map_err(|error| level.blame(error))?;
        finished(index, pixels);
        Ok(())
    })?;
    let statuses = slots.into_iter().map(|slot| slot.into_inner().1).collect();
    Ok(Outcome::new(statuses, costs.into_iter().sum()))
}

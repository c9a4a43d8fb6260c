//! Sorts a batch's patches by where they are decoded, and puts the outcomes together again.

use std::collections::HashMap;

use slidegate_core::{Outcome, Patch, PatchStatus, Result, Stats, Target};

use crate::group::Group;
use crate::level::Binding;
use crate::{Engine, Level, Request, cpu, external, fetch, gpu};

/// Writes a group's patches to host memory, and calls `finished` with each as its last pixel lands.
type HostStage = fn(&Engine, &Group<'_>, &mut [u8], &(dyn Fn(usize, &[u8]) + Sync)) -> Result<Outcome>;

impl Engine {
    /// Writes each patch at its place in `target`. The places must be in the order that [`Patch::pack`] gives.
    ///
    /// A bad tile fails only its own patches. Any other failure is `Err`, and nothing of the read can be used.
    pub fn read(&self, requests: &[Request<'_>], mut target: Target<'_>) -> Result<Outcome> {
        let [mut on_gpu, mut on_cpu, mut by_others] = [(); 3].map(|()| Group::default());
        let mut indices = HashMap::new();
        for (position, &Request { level, patch }) in requests.iter().enumerate() {
            let group = match level.binding {
                Binding::Gpu(_) => &mut on_gpu,
                Binding::Cpu(_) => &mut on_cpu,
                Binding::External(_) => &mut by_others,
            };
            let index = *indices.entry(std::ptr::from_ref(level)).or_insert_with(|| group.add_level(level));
            group.add_patch(position, index, patch);
        }

        let mut whole = Outcome::new(vec![PatchStatus::Complete; requests.len()], Stats::default());
        let groups: [(_, Option<HostStage>); 3] =
            [(on_gpu, None), (on_cpu, Some(cpu::read)), (by_others, Some(external::read))];
        for (group, on_host) in groups.iter().filter(|(group, _)| !group.patches.is_empty()) {
            let outcome = match on_host {
                Some(stage) => self.through_host(group, &mut target, *stage),
                None => gpu::read(self, group, &mut target),
            };
            // This also covers tiles from a cache, and explains any failure that a change has caused.
            fetch::check_unchanged(self, &group.levels)?;
            let outcome = outcome?;
            whole.stats += outcome.stats;
            for ((&position, patch), status) in
                group.positions.iter().zip(&group.patches).zip(outcome.statuses)
            {
                whole.statuses[position] = match status {
                    PatchStatus::Failed(error) => PatchStatus::Failed(group.levels[patch.image].blame(error)),
                    status => status,
                };
            }
        }
        Ok(whole)
    }

    /// As [`Self::read`], for patches that are all of one level.
    pub fn read_level(&self, level: &Level, patches: &[Patch], target: Target<'_>) -> Result<Outcome> {
        self.read(&patches.iter().map(|&patch| Request { level, patch }).collect::<Vec<_>>(), target)
    }

    /// For a device target, the patches are written to pinned memory, and each is uploaded by the thread that
    /// finishes it, while the others go on decoding.
    fn through_host(&self, group: &Group<'_>, target: &mut Target<'_>, stage: HostStage) -> Result<Outcome> {
        match target {
            Target::Host(output) => stage(self, group, output, &|_, _| ()),
            Target::Device(span) => self.device()?.upload(&group.places(), *span, |staging, uploader| {
                stage(self, group, staging, &|patch, pixels| uploader.send(patch, pixels))
            }),
        }
    }
}

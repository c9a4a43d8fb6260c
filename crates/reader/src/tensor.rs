//! Reads that are resampled or turned on their way out: to RGB8, or to a model's input.

use parking_lot::Mutex;
use slidegate_codec::{Transform, Turn, View};
use slidegate_core::{Error, Outcome, Patch, Region, Result, Target, memory};

use crate::Slide;
use crate::slide::check_room;

/// A read is cut into passes whose source pixels take at most this much memory, unless one patch needs more.
const PASS_BYTES: usize = 200 << 20;

/// One picture of the output: the pixels to read, and how to look at them.
pub(crate) struct Look {
    pub source: Region,
    pub view: View,
    pub turn: Turn,
}

impl Look {
    fn whole(&(source, turn): &(Region, Turn)) -> Self {
        Self { source, view: View::whole(source.size(), source.size()), turn }
    }
}

impl Slide {
    /// Reads each region, resizes, turns and normalises it, and writes the batch to `target` as fp16 NCHW.
    ///
    /// For a device target all of that is one kernel after the read. For a host target it runs on the CPU.
    pub fn read_tensor(
        &self,
        regions: &[(Region, Turn)],
        transform: &Transform,
        target: Target<'_>,
    ) -> Result<Outcome> {
        self.read_whole(regions, Some(transform), target)
    }

    /// As [`Self::read_into`], with each region flipped or rotated. Only squares can be transposed.
    pub fn read_turned(&self, regions: &[(Region, Turn)], target: Target<'_>) -> Result<Outcome> {
        self.read_whole(regions, None, target)
    }

    fn read_whole(
        &self,
        regions: &[(Region, Turn)],
        transform: Option<&Transform>,
        target: Target<'_>,
    ) -> Result<Outcome> {
        Patch::pack(&regions.iter().map(|pair| pair.0).collect::<Vec<_>>())?;
        self.read_looks(&regions.iter().map(Look::whole).collect::<Vec<_>>(), transform, target)
    }

    /// Writes the looks one after another: as fp16 NCHW with a transform, and as packed RGB8 without.
    pub(crate) fn read_looks(
        &self,
        mut looks: &[Look],
        transform: Option<&Transform>,
        mut target: Target<'_>,
    ) -> Result<Outcome> {
        let each = transform.map(Transform::patch_bytes).transpose()?;
        let bytes = |look: &Look| each.unwrap_or_else(|| look.view.output.rgb_bytes());
        let oblong = |look: &&Look| look.turn.transpose && look.view.output.width != look.view.output.height;
        if let Some(look) = looks.iter().find(oblong).filter(|_| transform.is_none()) {
            return Err(Error::request(format!("a patch of {} cannot be transposed", look.view.output)));
        }
        check_room(&target, looks.iter().map(bytes).sum())?;
        let (mut whole, mut start) = (Outcome::default(), 0);
        while !looks.is_empty() {
            let mut total = 0;
            let fits = |look: &&Look| {
                total += look.source.size().rgb_bytes();
                total <= PASS_BYTES
            };
            let (pass, later) = looks.split_at(looks.iter().take_while(fits).count().max(1));
            let end = start + pass.iter().map(bytes).sum::<usize>();
            let patches = Patch::pack(&pass.iter().map(|look| look.source).collect::<Vec<_>>())?;
            let outcome = match &mut target {
                Target::Host(host) => {
                    let mut rest = &mut host[start..end];
                    let outputs: Vec<_> = pass
                        .iter()
                        .filter_map(|look| rest.split_off_mut(..bytes(look)))
                        .map(Mutex::new)
                        .collect();
                    let mut outcome = self.pass_on_host(pass, &patches, transform, &outputs)?;
                    outcome.stats.bytes.host += (end - start) as u64;
                    outcome
                }
                Target::Device(span) => {
                    let device = self.resources().device()?;
                    let pixels = device.scratch(Patch::end(&patches))?;
                    let mut outcome = self.read_patches(&patches, Target::Device(pixels.span()))?;
                    let views: Vec<_> = pass.iter().map(|look| (look.view, look.turn)).collect();
                    let out = span.slice(start..end).expect("the span was checked to hold every look");
                    outcome.stats.bytes.host_to_device +=
                        device.transform(&pixels, &views, transform, out)?;
                    outcome
                }
            };
            whole.statuses.extend(outcome.statuses);
            whole.stats += outcome.stats;
            (looks, start) = (later, end);
        }
        Ok(whole)
    }

    fn pass_on_host(
        &self,
        looks: &[Look],
        patches: &[Patch],
        transform: Option<&Transform>,
        outputs: &[Mutex<&mut [u8]>],
    ) -> Result<Outcome> {
        let mut pixels = memory::zeroed(Patch::end(patches))?;
        let outcome = self.read_patches(patches, Target::Host(&mut pixels))?;
        self.resources().workers.run(looks.len(), |(), index| {
            let (Look { view, turn, .. }, source) = (&looks[index], &pixels[patches[index].bytes()]);
            match transform {
                Some(transform) => transform.apply_to(view, source, *turn, &mut outputs[index].lock()),
                None => view.resample(source, *turn, &mut outputs[index].lock()),
            }
        });
        Ok(outcome)
    }
}

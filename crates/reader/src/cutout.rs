//! Reads that are resampled or turned on their way out: to RGB8, or to a model's input.

use std::borrow::Cow;

use parking_lot::Mutex;
use slidegate_codec::{Transform, Turn, View};
use slidegate_core::{DeviceSpan, Error, Outcome, Patch, Region, Result, Target, memory};

use crate::reader::check_room;
use crate::{Reader, Slide, fork, pillow};

/// A read is cut into passes whose source pixels take at most this much memory, unless one patch needs more.
const PASS_BYTES: usize = 200 << 20;

/// One picture of a read's output: the stored pixels that it is made from, and how it is made.
#[derive(Clone, Copy)]
pub(crate) struct Cutout<'a> {
    pub slide: &'a Slide,
    pub source: Region,
    /// OpenSlide's shift of the source to a corner between pixels, for a read that matches it. Then `view` is of
    /// the shifted picture. Either every cutout of a read has one, or none has.
    pub shift: Option<View>,
    pub view: View,
    pub turn: Turn,
}

impl<'a> Cutout<'a> {
    /// All of `source`, at its own size.
    pub fn whole(slide: &'a Slide, source: Region, turn: Turn) -> Self {
        Self { slide, source, shift: None, view: View::whole(source.size(), source.size()), turn }
    }

    /// Whether it is its source, pixel for pixel.
    pub fn is_plain(&self) -> bool {
        self.turn == Turn::default() && self.view.is_copy() && self.shift.is_none_or(|shift| shift.is_copy())
    }

    /// The passes that each give an RGB8 picture, and the view of the last picture that gives the output.
    fn passes(&self, transform: Option<&Transform>) -> (Vec<View>, View) {
        let Some(shift) = self.shift else { return (Vec::new(), self.view) };
        let passes = pillow::passes(shift, View { recolour: Default::default(), ..self.view }, transform);
        let size = passes.last().map_or(self.view.output, |pass| pass.output);
        (passes, View { recolour: self.view.recolour, ..View::whole(size, size) })
    }
}

/// What is left for the last pass to do of a transform. The earlier passes of a matching read have resized it.
fn last_step(cutouts: &[Cutout<'_>], transform: Option<&Transform>) -> Option<Transform> {
    let mut transform = *transform?;
    if cutouts.iter().any(|cutout| cutout.shift.is_some()) {
        transform.resize = None;
    }
    Some(transform)
}

fn pack_sources(cutouts: &[Cutout<'_>]) -> Result<Vec<Patch>> {
    Patch::pack(&cutouts.iter().map(|cutout| cutout.source).collect::<Vec<_>>())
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
        let cutouts: Vec<_> =
            regions.iter().map(|&(region, turn)| Cutout::whole(self, region, turn)).collect();
        pack_sources(&cutouts)?;
        self.reader().read_cutouts(&cutouts, transform, target)
    }
}

impl Reader {
    /// Writes the cutouts one after another: as fp16 NCHW with a transform, and as packed RGB8 without.
    pub(crate) fn read_cutouts(
        &self,
        mut cutouts: &[Cutout<'_>],
        transform: Option<&Transform>,
        mut target: Target<'_>,
    ) -> Result<Outcome> {
        if transform.is_none() && cutouts.iter().all(Cutout::is_plain) {
            return self.read_sources(cutouts, &pack_sources(cutouts)?, target);
        }
        let each = transform.map(Transform::patch_bytes).transpose()?;
        let bytes = |cutout: &Cutout<'_>| each.unwrap_or_else(|| cutout.view.output.rgb_bytes());
        let is_oblong = |cutout: &&Cutout<'_>| cutout.view.output.width != cutout.view.output.height;
        let transposed = cutouts.iter().filter(|cutout| cutout.turn.transpose && transform.is_none());
        if let Some(cutout) = { transposed }.find(is_oblong) {
            return Err(Error::request(format!("a patch of {} cannot be transposed", cutout.view.output)));
        }
        check_room(&target, cutouts.iter().map(bytes).sum())?;
        let (mut whole, mut start) = (Outcome::default(), 0);
        while !cutouts.is_empty() {
            let mut total = 0;
            let fits = |cutout: &&Cutout<'_>| {
                total += cutout.source.size().rgb_bytes();
                total <= PASS_BYTES
            };
            let (pass, later) = cutouts.split_at(cutouts.iter().take_while(fits).count().max(1));
            let end = start + pass.iter().map(bytes).sum::<usize>();
            let outcome = fork::reading(|| match &mut target {
                Target::Host(host) => {
                    let mut rest = &mut host[start..end];
                    let outputs = pass.iter().filter_map(|cutout| rest.split_off_mut(..bytes(cutout)));
                    self.pass_on_host(pass, transform, outputs.collect())
                }
                Target::Device(span) => {
                    let output = span.slice(start..end).expect("the span was checked to hold every cutout");
                    self.pass_on_device(pass, transform, output)
                }
            })?;
            whole.statuses.extend(outcome.statuses);
            whole.stats += outcome.stats;
            (cutouts, start) = (later, end);
        }
        Ok(whole)
    }

    fn read_sources(&self, cutouts: &[Cutout<'_>], patches: &[Patch], target: Target<'_>) -> Result<Outcome> {
        self.read_packed(cutouts.iter().map(|cutout| cutout.slide), patches, target)
    }

    fn pass_on_device(
        &self,
        cutouts: &[Cutout<'_>],
        transform: Option<&Transform>,
        output: DeviceSpan<'_>,
    ) -> Result<Outcome> {
        let (device, patches) = (self.0.engine.device()?, pack_sources(cutouts)?);
        let mut pixels = device.scratch(Patch::end(&patches))?;
        let mut outcome = self.read_sources(cutouts, &patches, Target::Device(pixels.span()))?;
        let (earlier, last): (Vec<_>, Vec<_>) = cutouts.iter().map(|cutout| cutout.passes(transform)).unzip();
        for pass in 0..earlier[0].len() {
            let views: Vec<_> = earlier.iter().map(|passes| (passes[pass], Turn::default())).collect();
            if views.iter().any(|(view, _)| !view.is_copy()) {
                let next = device.scratch(views.iter().map(|(view, _)| view.output.rgb_bytes()).sum())?;
                outcome.stats.bytes.host_to_device += device.transform(&pixels, &views, None, next.span())?;
                pixels = next;
            }
        }
        let views: Vec<_> = last.into_iter().zip(cutouts).map(|(view, cutout)| (view, cutout.turn)).collect();
        let transform = last_step(cutouts, transform);
        outcome.stats.bytes.host_to_device +=
            device.transform(&pixels, &views, transform.as_ref(), output)?;
        Ok(outcome)
    }

    fn pass_on_host(
        &self,
        cutouts: &[Cutout<'_>],
        transform: Option<&Transform>,
        outputs: Vec<&mut [u8]>,
    ) -> Result<Outcome> {
        let patches = pack_sources(cutouts)?;
        let mut pixels = memory::zeroed(Patch::end(&patches))?;
        let mut outcome = self.read_sources(cutouts, &patches, Target::Host(&mut pixels))?;
        outcome.stats.bytes.host += outputs.iter().map(|output| output.len() as u64).sum::<u64>();
        let outputs: Vec<_> = outputs.into_iter().map(Mutex::new).collect();
        let last_step = last_step(cutouts, transform);
        self.0.engine.workers().try_run(cutouts.len(), |(), index| {
            let ((earlier, view), turn) = (cutouts[index].passes(transform), cutouts[index].turn);
            let mut source = Cow::Borrowed(&pixels[patches[index].bytes()]);
            for pass in earlier.iter().filter(|pass| !pass.is_copy()) {
                let mut next = memory::zeroed(pass.output.rgb_bytes())?;
                pass.resample(&source, Turn::default(), &mut next);
                source = Cow::Owned(next);
            }
            match &last_step {
                Some(transform) => transform.apply_to(&view, &source, turn, &mut outputs[index].lock()),
                None => view.resample(&source, turn, &mut outputs[index].lock()),
            }
            Ok::<(), Error>(())
        })?;
        Ok(outcome)
    }
}

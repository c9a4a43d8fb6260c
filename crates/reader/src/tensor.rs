//! Reads that end as a model's input.

use parking_lot::Mutex;
use slidegate_codec::{Transform, Turn};
use slidegate_core::{Error, Outcome, Patch, Region, Result, Target};

use crate::Slide;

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
        let (each, resources) = (transform.patch_bytes()?, self.resources());
        let patches = Patch::pack(&regions.iter().map(|pair| pair.0).collect::<Vec<_>>())?;
        let turned: Vec<_> = patches.iter().zip(regions).map(|(patch, pair)| (*patch, pair.1)).collect();
        match target {
            Target::Device(span) => {
                let device = resources.device()?;
                let pixels = device.scratch(Patch::end(&patches))?;
                let mut outcome = self.read_patches(&patches, Target::Device(pixels.span()))?;
                outcome.stats.bytes.host_to_device += device.transform(&pixels, &turned, transform, span)?;
                Ok(outcome)
            }
            Target::Host(output) => {
                let (room, needed) = (output.len(), each * patches.len());
                let short =
                    || Error::request(format!("the buffer has {room} bytes, and the tensor needs {needed}"));
                let tensors: Vec<_> =
                    output.get_mut(..needed).ok_or_else(short)?.chunks_mut(each).map(Mutex::new).collect();
                let mut pixels = vec![0; Patch::end(&patches)];
                let mut outcome = self.read_patches(&patches, Target::Host(&mut pixels))?;
                resources.workers.run(patches.len(), |(), index| {
                    let (patch, turn) = turned[index];
                    transform.apply(
                        &pixels[patch.bytes()],
                        patch.region().size(),
                        turn,
                        &mut tensors[index].lock(),
                    );
                });
                outcome.stats.bytes.host += needed as u64;
                Ok(outcome)
            }
        }
    }
}

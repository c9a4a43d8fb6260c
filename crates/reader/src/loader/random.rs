//! The loader's random numbers. Each purpose has a generator of its own, so none depends on what another has drawn.

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub(super) type Random = ChaCha8Rng;

/// What numbers are drawn for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// The order of one rank's patches, and their turns.
    Order { rank: usize },
    /// How many patches each cell gives. All ranks draw the same.
    Counts,
    /// Which patches one cell gives.
    Patches { cell: usize },
    /// The colours of a row's patch. `repeat` numbers the drawings of that row in the epoch.
    Jitter { row: usize, repeat: u32 },
    /// Its position.
    Position { row: usize, repeat: u32 },
}

/// What every random number of one epoch follows from.
#[derive(Clone, Copy)]
pub(super) struct EpochSeed {
    pub seed: u64,
    pub epoch: u64,
}

impl EpochSeed {
    pub fn random(self, purpose: Purpose) -> Random {
        let (kind, index, repeat) = match purpose {
            Purpose::Order { rank } => (0, rank, 0),
            Purpose::Counts => (1, 0, 0),
            Purpose::Patches { cell } => (2, cell, 0),
            Purpose::Jitter { row, repeat } => (3, row, repeat),
            Purpose::Position { row, repeat } => (4, row, repeat),
        };
        let key = [self.seed, self.epoch, index as u64, kind << 32 | u64::from(repeat)].map(u64::to_le_bytes);
        Random::from_seed(key.as_flattened().try_into().expect("four words are 32 bytes"))
    }
}

/// The order in which slides are shared out to ranks. It depends on neither the seed nor the epoch.
pub(super) fn sharing_order(slides: usize, shuffle: bool) -> Vec<usize> {
    let mut order: Vec<_> = (0..slides).collect();
    if shuffle {
        // Lists of slides are often sorted by class, and no rank should get only one.
        order.shuffle(&mut Random::seed_from_u64(0));
    }
    order
}

/// Splits `total` in proportion to `weights`, by systematic sampling. Each part is its exact share, rounded up or down
/// at random so that it is right on average, and so is the sum of any run of neighbours.
pub(super) fn apportion(total: usize, weights: &[f64], random: &mut Random) -> Vec<usize> {
    // Clear of 0 and 1, so that a share which is whole but for rounding errors is given exactly.
    let offset = (f64::from(random.random::<u16>()) + 0.5) / 65536.0;
    let sum: f64 = weights.iter().sum();
    let (mut passed, mut given, mut parts) = (0.0, 0, Vec::with_capacity(weights.len()));
    for weight in weights {
        passed += weight;
        let due = ((passed / sum * total as f64 + offset) as usize).min(total);
        parts.push(due - given);
        given = due;
    }
    parts
}

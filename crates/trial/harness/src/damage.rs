//! Tells a damaged slide from a faulty route, when a read of a user's slide has reported bad data.

use slidegate::{Options, Reader};

use crate::incidents::FailedRead;
use crate::inspected_slide::InspectedSlide;
use crate::oracle::{OracleCheck, OracleName, Oracles, beyond_openslide};
use crate::protocol::Read;

/// The readers that fail on the same regions, if that shows the slide to be at fault and not the route.
pub(crate) fn shared_by(
    read: &FailedRead,
    inspected: &InspectedSlide,
    oracle_check: &OracleCheck,
    oracles: &mut Oracles,
) -> Option<&'static str> {
    let Some(reading) = &oracle_check.reading else {
        return cpu_fails(read).then_some("the CPU route");
    };
    if oracle_fails(reading.who, read, oracles) {
        return Some(reading.who.name());
    }
    // The second oracle decodes some damaged tiles without complaint, and OpenSlide refuses some sound ones.
    let openslide_counts = reading.who != OracleName::OpenSlide && beyond_openslide(inspected).is_none();
    (openslide_counts && cpu_fails(read) && oracle_fails(OracleName::OpenSlide, read, oracles))
        .then_some("OpenSlide and the CPU route")
}

fn cpu_fails(read: &FailedRead) -> bool {
    let slide = Reader::new(Options::default()).open(&read.slide);
    let pixels = slide.and_then(|slide| slide.read(&read.regions)?.outcome.check());
    pixels.is_err_and(|error| error.is_bad_data())
}

fn oracle_fails(who: OracleName, read: &FailedRead, oracles: &mut Oracles) -> bool {
    let Ok((process, opened)) = oracles.open(who, &read.slide) else { return false };
    // A few at a time, since a round on a full-size slide has thousands.
    read.regions.iter().all(|region| (region.level as usize) < opened.levels.len())
        && read.regions.chunks(64).any(|regions| process.read(&Read::plain(regions.to_vec(), 64)).is_err())
}

//! Holds a GPU candidate against the evidence: the caller's policy, or else the built-in one.

use slidegate_core::{Codec, Error, ErrorKind, Result};

use crate::policy::{BUILT_IN, Candidate};
use crate::{Options, Policy};

/// Where a decoder stands among those that a route can try on a level.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    /// It would displace another, so it needs a trial's acceptance on the codec.
    BeforeAnother,
    /// It is the route's last way to read the level.
    Last,
}

/// Refuses a candidate that the evidence speaks against.
pub(crate) fn allow(options: &Options, candidate: Candidate<'_>, turn: Turn) -> Result<()> {
    allow_by(&BUILT_IN, options, candidate, turn)
}

fn allow_by(built_in: &Policy, options: &Options, candidate: Candidate<'_>, turn: Turn) -> Result<()> {
    let refuse = |why: String| Err(Error::new(ErrorKind::RuledOut, why));
    let codec = candidate.codec.map_or("an unknown codec", Codec::as_str);
    let (format, policy) = (candidate.format, options.policy.as_ref().unwrap_or(built_in));
    let rule = policy.rule(candidate);
    let choice = policy.choice(candidate);
    let is_recommended = choice.is_some_and(|choice| choice.is(candidate));
    let verdict = match rule.map(|rule| rule.verdict) {
        None | Some("undecided") if is_recommended => Some("accept"),
        verdict => verdict,
    };
    // What would be tried before the recommended reader gives way to it. What comes after it is its fallback.
    let is_named = options.route.is_some() || options.decoder.is_some();
    if let Some(choice) = choice.filter(|choice| {
        !is_named && !is_recommended && (turn == Turn::BeforeAnother || !choice.route.is_cuda())
    }) {
        let reader = choice.decoder.map_or(choice.route.as_str(), |decoder| decoder.as_str());
        return refuse(format!("the trials recommend {reader} for {format} {codec}"));
    }
    if options.policy.is_some() && verdict != Some("accept") {
        return refuse(format!(
            "the policy's verdict for {format} {codec} is {}",
            verdict.unwrap_or("missing")
        ));
    }
    if options.decoder.is_some() {
        return Ok(());
    }
    let displacing = candidate.decoder.filter(|_| turn == Turn::BeforeAnother);
    let name_it =
        format!("name the {} to use it anyway", if displacing.is_some() { "decoder" } else { "route" });
    if let Some(decoder) = displacing
        && !is_recommended
        && policy.accepted(candidate.codec, candidate.decoder).next().is_none()
    {
        return refuse(format!("no trial has accepted `{decoder}` on {codec}; name the decoder to use it"));
    }
    if verdict == Some("keep-cpu") && (displacing.is_some() || options.route.is_none()) {
        return refuse(format!("the trials' verdict for {format} {codec} is keep-cpu; {name_it}"));
    }
    if options.route.is_some() {
        return Ok(());
    }
    // With nothing to decode, the GPU has no work to win back the time of its copies.
    if candidate.codec == Some(Codec::Uncompressed) && verdict != Some("accept") {
        return refuse(format!("no trial has accepted it on uncompressed {format} tiles; {name_it}"));
    }
    let Some(batch) = options.batch else { return Ok(()) };
    // Without a break-even of its own, a decoder would take every batch that the format's other one has lost.
    let own = rule.and_then(|rule| rule.break_even_batch);
    let same_format = policy.accepted(candidate.codec, None).filter(|rule| rule.format == format);
    match own.or_else(|| same_format.filter_map(|rule| rule.break_even_batch).max()) {
        Some(least) if batch < least => {
            let who = if own.is_some() { "it" } else { "the GPU" };
            refuse(format!(
                "on {format} {codec} {who} was measured to beat the CPU from batches of {least}, and the batch size is {batch}; name the route to use it anyway"
            ))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use DecoderName::{Native, NvImageCodec};

    use slidegate_core::{DecoderName, RouteName};
    use slidegate_engine::Decoder;

    use super::*;
    use crate::policy::Rule;

    /// The first decoder that is allowed, under evidence of each kind.
    fn first(options: &Options, format: &str, codec: Codec) -> Option<DecoderName> {
        let rules = [
            ("aperio", "jpeg", "native", "accept", Some(1)),
            ("aperio", "jpeg", "nvimgcodec", "accept", Some(32)),
            ("ome-tiff", "jpeg", "native", "keep-cpu", Some(1)),
            ("ome-tiff", "jpeg", "nvimgcodec", "accept", Some(32)),
            ("aperio", "jpeg2000", "native", "accept", Some(8)),
            ("aperio", "jpeg2000", "nvimgcodec", "undecided", None),
            ("aperio", "htj2k", "native", "keep-cpu", None),
            ("aperio", "htj2k", "nvimgcodec", "keep-cpu", Some(32)),
            ("aperio", "deflate", "native", "keep-cpu", None),
        ];
        let rules = rules.map(|(format, codec, decoder, verdict, break_even_batch)| Rule {
            format,
            codec: codec.parse().unwrap(),
            route: RouteName::TiffCuda,
            decoder: decoder.parse().ok(),
            verdict,
            break_even_batch,
        });
        let built_in = Policy { rules: rules.into(), choices: [].into() };
        let all = Decoder::reading(codec).iter().map(|decoder| decoder.name).collect();
        let decoders = options.decoder.map_or(all, |only| vec![only]);
        decoders.iter().copied().find(|&decoder| {
            let turn = if decoders.last() == Some(&decoder) { Turn::Last } else { Turn::BeforeAnother };
            let candidate =
                Candidate { format, codec: Some(codec), route: RouteName::TiffCuda, decoder: Some(decoder) };
            allow_by(&built_in, options, candidate, turn).is_ok()
        })
    }

    #[test]
    fn native_is_taken_on_a_codec_on_which_it_was_accepted_or_by_name() {
        let plain = Options::default();
        assert_eq!(["aperio", "philips"].map(|format| first(&plain, format, Codec::Jpeg)), [Some(Native); 2]);
        assert_eq!(first(&plain, "philips", Codec::Htj2k), Some(NvImageCodec));
        assert_eq!(first(&plain.decoder(Native), "aperio", Codec::Htj2k), Some(Native));
    }

    #[test]
    fn a_codecs_only_decoder_is_taken_unless_a_trial_spoke_against_it() {
        let (plain, named) = (Options::default(), Options::default().route(RouteName::TiffCuda));
        assert_eq!(first(&plain, "aperio", Codec::Lzw), Some(Native));
        assert_eq!(first(&plain, "aperio", Codec::Deflate), None);
        assert_eq!(first(&named, "aperio", Codec::Deflate), Some(Native));
    }

    #[test]
    fn what_was_kept_off_is_taken_only_by_name() {
        let (plain, named) = (Options::default, Options::default().route(RouteName::TiffCuda));
        for options in [plain(), plain().batch(128)] {
            assert_eq!(first(&options, "aperio", Codec::Htj2k), None);
            assert_eq!(first(&options, "ome-tiff", Codec::Jpeg), Some(NvImageCodec));
        }
        assert_eq!(first(&named, "aperio", Codec::Htj2k), Some(NvImageCodec));
        assert_eq!(first(&named, "ome-tiff", Codec::Jpeg), Some(NvImageCodec));
    }

    #[test]
    fn a_break_even_holds_for_every_decoder_of_its_own_format_and_no_other() {
        let batch = |size| Options::default().batch(size);
        assert_eq!(first(&batch(7), "aperio", Codec::Jpeg2000), None);
        assert_eq!(first(&batch(8), "aperio", Codec::Jpeg2000), Some(Native));
        assert_eq!(first(&batch(7).route(RouteName::TiffCuda), "aperio", Codec::Jpeg2000), Some(Native));
        assert_eq!(first(&batch(7), "philips", Codec::Jpeg2000), Some(Native));
    }
}

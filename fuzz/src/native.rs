//! The target of the LZW and Deflate kernels, which run on the simulated device with every access checked.

use std::sync::{Arc, LazyLock};

use slidegate_codec::{decode_tile, single_tile};
use slidegate_core::{ColourTag, Compression, Encoding, ErrorKind, Patch, Region, Size, Target};
use slidegate_cuda::Probes;
use slidegate_engine::{Engine, Level, Settings};
use slidegate_kernels::{Native, Tuning};

static DEVICE: LazyLock<(Engine, Arc<Native>)> = LazyLock::new(|| {
    slidegate_simulator::load_checking_driver();
    let decoder = Native::new(Tuning::default(), Probes { exact: true, times: None });
    (Engine::new(Settings { threads: 1, gpu: Some(0), ..Settings::default() }), Arc::new(decoder))
});

/// Holds `native` to the CPU's pixels or refusal of a grey tile. The input's first three bytes are the codec and
/// the predictor, the width and the height. Only the CPU's decoders tell the fuzzer what an input reached.
pub fn lossless(input: &[u8]) {
    let Some((&[choices, width, height], bytes @ [_, ..])) = input.split_first_chunk() else { return };
    let size = Size::new(width.max(1).into(), height.max(1).into());
    let compression = if choices & 1 == 0 { Compression::Lzw } else { Compression::Deflate };
    let encoding = Encoding::new(compression, ColourTag::Grey);
    let image = single_tile(bytes.to_vec(), size, Encoding { predictor: choices & 2 != 0, ..encoding });
    let right = decode_tile(&image, 0).map(|picture| picture.pixels);

    let (engine, decoder) = &*DEVICE;
    let level = Level::unproven(Arc::new(image), Some(decoder.clone()));
    let patches = Patch::pack(&[Region::new(0, 0, 0, size.width, size.height)]).expect("the region is legal");
    let mut pixels = vec![0; size.rgb_bytes()];
    let outcome = engine.read_level(&level, &patches, Target::Host(&mut pixels)).expect("no kernel faults");
    match outcome.check() {
        Ok(()) => assert!(right.expect("the CPU refuses it") == pixels),
        Err(error) => assert!(right.is_err() || error.kind() == ErrorKind::CodecUnsupported, "{error}"),
    }
}

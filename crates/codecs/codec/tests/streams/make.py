"""Writes the streams in this folder with the reference encoders. Needs imagecodecs, pyjpegls and vips."""

import subprocess
import tempfile
from pathlib import Path

import imagecodecs
import jpeg_ls
import numpy as np
import tifffile
from numpy.typing import NDArray


def picture(width: int, height: int, components: int, rough: bool) -> NDArray[np.uint8]:
    """The same as `sample` in ../pictures.rs."""
    y, x, c = np.indices((height, width, components))
    samples = 40 + 50 * c + x + y // 2
    if rough:
        noise = (x * x * 7 + y * y * 13 + x * y * 31 + c * 101) % 256
        samples = np.choose((x // 9 + y // 5) % 4, [samples, noise, 255 + 0 * c, 30 * c + noise // 250])
    return samples.astype(np.uint8)


def save(name: str, pixels: NDArray[np.uint8], stream: bytes) -> None:
    height, width, components = pixels.shape
    (Path(__file__).parent / f"{width}-{height}-{components}-{name}").write_bytes(stream)


for width, height, components in [(61, 37, 3), (40, 29, 1), (2, 200, 3)]:
    pixels = picture(width, height, components, rough=True)
    for mode in range(3 if components > 1 else 1):
        ordered = pixels[..., 0] if components == 1 else pixels if mode else pixels.transpose(2, 0, 1)
        for near in (0, 3):
            stream = jpeg_ls.encode_array(np.ascontiguousarray(ordered), near, mode)
            save(f"rough-{near}-mode{mode}.jls", pixels, bytes(stream))
for width, height, components in [(48, 32, 3), (33, 21, 4)]:
    rough, smooth = picture(width, height, components, True), picture(width, height, components, False)
    save("rough-0-lossless.jxl", rough, imagecodecs.jpegxl_encode(rough, lossless=True))
    save("smooth-8-lossy.jxl", smooth, imagecodecs.jpegxl_encode(smooth, distance=0.3, usecontainer=True))
    save("smooth-6-lossy.webp", smooth, imagecodecs.webp_encode(smooth, 98, lossless=False))
with tempfile.TemporaryDirectory() as folder:
    smooth = picture(64, 64, 3, rough=False)
    tifffile.imwrite(f"{folder}/plain.tif", smooth)
    options = ["--tile", "--tile-width=64", "--tile-height=64", "--compression=jp2k"]
    subprocess.run(["vips", "tiffsave", f"{folder}/plain.tif", f"{folder}/vips.tif", *options], check=True)
    with tifffile.TiffFile(f"{folder}/vips.tif") as tiff:
        start, length = tiff.pages.first.dataoffsets[0], tiff.pages.first.databytecounts[0]
    save("smooth-6-libvips.j2k", smooth, Path(f"{folder}/vips.tif").read_bytes()[start : start + length])

"""tifffile and imagecodecs as the second oracle for TIFF. It shares no code with our routes."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffPage

from .host import HostWorker
from .protocol import Message, Open, Region, Unavailable, Worker
from .reader import Pixels, Reader, as_rgb
from .tiff_layout import QPTIFF_ROOT, read_layout, stored_size

JPEG_2000 = (33003, 33004, 33005, 34712)
APERIO_YCBCR = 33003
LIBVIPS_JPEG_2000 = 33004
# A JPEG frame of the components 1, 2 and 3, none subsampled, with a table for luma and one for chroma.
YCBCR_444_COMPONENTS = b"\x03\x01\x11\x00\x02\x11\x01\x03\x11\x01"


def ycbcr_to_rgb(pixels: Pixels) -> Pixels:
    """Full-range BT.601."""
    luma, blue, red = np.moveaxis(pixels - np.array([0.0, 128.0, 128.0]), -1, 0)
    rgb = np.stack([luma + 1.402 * red, luma - 0.344136 * blue - 0.714136 * red, luma + 1.772 * blue], -1)
    return np.asarray(np.clip(np.floor(rgb + 0.5), 0, 255), np.uint8)


def jpeg2000_gives_rgb(stream: bytes) -> bool:
    """Whether decoding converts colour itself, as it does for a colour transform or subsampled chroma."""
    start = stream.index(b"\xff\x4f\xff\x51")
    if start > 0 and b"colr\x01\x00\x00\x00\x00\x00\x12" in stream[:start]:
        return True  # A JP2 box says sYCC.
    subsampled = stream[start + 46 : start + 48] != b"\x01\x01"
    at = start + 2
    while stream[at : at + 2] not in (b"\xff\x52", b""):
        at += 2 + int.from_bytes(stream[at + 2 : at + 4], "big")
    return subsampled or stream[at + 8] == 1


def is_unmarked_ycbcr(stream: bytes) -> bool:
    """Whether a JPEG is as libvips 8.15.0 writes it under an RGB tag."""
    header = stream[: stream.find(b"\xff\xda")]
    return YCBCR_444_COMPONENTS in header and b"Adobe" not in header


def over_white(colour: Pixels, alpha: Pixels, premultiplied: bool) -> Pixels:
    opacity = alpha / 255
    mixed = (colour if premultiplied else colour * opacity) + 255 * (1 - opacity)
    return np.asarray(np.minimum(np.rint(mixed), 255), np.uint8)


class Picture:
    """One page, read a tile or a strip at a time."""

    def __init__(self, page: TiffPage, descriptor: int, first: TiffPage) -> None:
        self._page = page
        self._descriptor = descriptor
        self._colours = 3 if page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) else 1
        if page.dtype != np.uint8 or page.bitspersample != 8:
            raise Unavailable(f"the samples are {page.bitspersample}-bit {page.dtype}, not 8-bit unsigned")
        if page.photometric in (4, 5) or page.photometric > 6 or page.samplesperpixel > self._colours + 1:
            raise Unavailable(
                f"{page.samplesperpixel} samples of photometric type {page.photometric} are not RGB"
            )
        aperio = first.description.startswith(("Aperio", "Motic"))
        is_scanners = aperio or QPTIFF_ROOT in first.description or first.software.startswith("Philips")
        is_plain_rgb = (page.photometric, page.samplesperpixel) == (PHOTOMETRIC.RGB, 3)
        self._may_be_libvips = (
            is_plain_rgb and not is_scanners and "Bio-Formats" not in first.software + first.description
        )
        # Bio-Formats writes RGB under Aperio's code for YCbCr.
        self._ycbcr = page.photometric == PHOTOMETRIC.YCBCR or (aperio and page.compression == APERIO_YCBCR)
        self._planes = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
        width, height = stored_size(page)
        self._tile = (page.tilewidth, page.tilelength) if page.is_tiled else (width, page.rowsperstrip)
        self._across, self._down = -(-width // self._tile[0]), -(-height // self._tile[1])
        self._decode = page.decode

    def read(self, x: int, y: int, width: int, height: int, pool: ThreadPoolExecutor | None = None) -> Pixels:
        out = np.full((height, width, 3), 255, np.uint8)
        tile_width, tile_height = self._tile
        rows = range(y // tile_height, min(self._down, -(-(y + height) // tile_height)))
        columns = range(x // tile_width, min(self._across, -(-(x + width) // tile_width)))

        def paste(position: tuple[int, int]) -> None:
            row, column = position
            if (tile := self._read_tile(row * self._across + column)) is not None:
                left, top = column * tile_width - x, row * tile_height - y
                part = tile[max(-top, 0) : height - top, max(-left, 0) : width - left]
                out[max(top, 0) :, max(left, 0) :][: part.shape[0], : part.shape[1]] = part

        positions = product(rows, columns)
        list(pool.map(paste, positions) if pool else map(paste, positions))
        return out

    def _read_tile(self, tile: int) -> Pixels | None:
        """RGB, or None if the tile is absent."""
        page = self._page
        planes = []
        for index in range(tile, self._planes * self._across * self._down, self._across * self._down):
            offset, length = page.dataoffsets[index], page.databytecounts[index]
            if offset == 0 or length == 0:
                return None
            stream = os.pread(self._descriptor, length, offset)
            if len(stream) < length:
                raise RuntimeError(f"tile {index} at byte {offset} runs past the end of the file")
            if self._may_be_libvips and page.compression == COMPRESSION.JPEG and is_unmarked_ycbcr(stream):
                return np.asarray(
                    imagecodecs.jpeg8_decode(stream, tables=page.jpegtables, colorspace="YCbCr")
                )
            planes.append(self._decode(stream, index, jpegtables=page.jpegtables)[0][0])
        samples = np.concatenate(planes, -1)
        colour: Pixels = samples[..., : self._colours]
        converted = self._planes == 1 and (
            page.compression == COMPRESSION.JPEG
            or (page.compression in JPEG_2000 and jpeg2000_gives_rgb(stream))
        )
        # libvips converts to YCbCr, and then turns the stream's own colour transform on.
        is_converted_twice = (
            self._may_be_libvips and page.compression == LIBVIPS_JPEG_2000 and not page.software
        )
        if (converted and is_converted_twice) or (self._ycbcr and not converted):
            colour = ycbcr_to_rgb(colour)
        elif page.photometric == PHOTOMETRIC.MINISWHITE:
            colour = np.invert(colour)
        elif page.photometric == PHOTOMETRIC.PALETTE:
            colour = (page.colormap.T >> 8).astype(np.uint8)[colour[..., 0]]
        if page.extrasamples and page.extrasamples[0] != EXTRASAMPLE.UNSPECIFIED:
            colour = over_white(colour, samples[..., -1:], page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA)
        return as_rgb(colour)


class TifffileReader(Reader):
    def __init__(self, request: Open) -> None:
        if request.tile_cache_bytes:
            raise Unavailable("the tifffile oracle has no tile cache")
        self._tiff = TiffFile(request.slide)
        self._layout = read_layout(self._tiff)
        self._pictures = [self._picture(page) for page in self._layout.pages]
        self._pool = ThreadPoolExecutor(request.threads)
        self.levels = self._layout.sizes

    def _picture(self, page: TiffPage) -> Picture:
        return Picture(page, self._tiff.filehandle.fileno(), self._layout.pages[0])

    @property
    def pages(self) -> list[TiffPage]:
        """The page of each level."""
        return self._layout.pages

    def describe(self) -> Message:
        return {"mpp": self._layout.mpp, "associated": sorted(self._layout.associated)}

    def read(self, region: Region, alone: bool) -> Pixels:
        return self._pictures[region.level].read(*region.corner, *region.size, self._pool if alone else None)

    def associated(self, name: str) -> Pixels:
        source = self._layout.associated[name]
        if isinstance(source, bytes):
            return np.asarray(imagecodecs.jpeg_decode(source))
        return self._picture(source).read(0, 0, *stored_size(source))

    def close(self) -> None:
        self._pool.shutdown()
        self._tiff.close()


def start() -> Worker:
    return HostWorker(TifffileReader, ["threads"])

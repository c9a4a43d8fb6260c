"""A thin binding of nvTIFF 0.8's decoder. The structs and numbers are those of the wheel's `nvtiff.h`."""

import ctypes
import mmap
import os
from collections.abc import Sequence
from ctypes import byref, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import NamedTuple

import numpy as np

from .device import DeviceBuffer
from .protocol import Region, Unavailable

OUTPUT_RGB_I_UINT8 = 1
REGION = np.dtype(
    [("ifd_offset", "u8"), ("offset_x", "i4"), ("offset_y", "i4"), ("width", "u4"), ("height", "u4")],
    align=True,
)
IMAGE = np.dtype([("plane_data", "u8"), ("plane_pitch_bytes", "u8"), ("num_planes", "u4")], align=True)

# The statuses which say that nvTIFF cannot read such a slide here.
UNAVAILABLE_STATUSES = {
    4: "nvTIFF does not support this TIFF",
    7: "nvTIFF does not support this GPU",
    9: "nvTIFF needs nvCOMP for Deflate: run `slidegate setup libraries --with nvcomp`",
    10: "nvTIFF cannot load nvJPEG",
    13: "nvTIFF cannot load nvJPEG2000",
}
FAILURES = {
    1: "not initialised",
    2: "invalid parameter",
    3: "bad TIFF",
    5: "allocator failure",
    6: "execution failed",
    8: "internal error",
    12: "parameter out of bounds",
    14: "batch incompatible",
}


@cache
def library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libnvtiff.so.0")
    except OSError as error:
        raise Unavailable(f"nvTIFF cannot be loaded: {error}") from error


def call(name: str, *arguments: object) -> None:
    """Other threads run during the call, since ctypes lets go of the interpreter's lock."""
    status = getattr(library(), name)(*arguments)
    if status in UNAVAILABLE_STATUSES:
        raise Unavailable(UNAVAILABLE_STATUSES[status])
    if status:
        raise RuntimeError(f"{name} failed: {FAILURES.get(status, 'unknown status')} ({status})")


class FileBytes(NamedTuple):
    """A whole file's bytes."""

    address: int
    size: int


class MappedFile:
    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            self._pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.memory = FileBytes(np.frombuffer(self._pages, np.uint8).ctypes.data, len(self._pages))

    def release_pages(self) -> None:
        """Pages that a process holds cannot be evicted for a cold read."""
        self._pages.madvise(mmap.MADV_DONTNEED)


class DecodeArguments:
    """The arguments of one decode: regions inside their levels, as packed RGB8 at the device's `address`."""

    def __init__(self, regions: Sequence[Region], directories: Sequence[int], address: int) -> None:
        self.regions = np.array(
            [(directories[region.level], *region.corner, *region.size) for region in regions], REGION
        )
        sizes = np.array([region.nbytes for region in regions], np.uint64)
        # `images` points into these two.
        self._planes = np.cumsum(sizes) - sizes + np.uint64(address)
        self._pitches = self.regions["width"].astype(np.uint64) * np.uint64(3)
        steps = np.arange(len(regions)) * self._planes.itemsize
        self.images = np.zeros(len(regions), IMAGE)
        self.images["plane_data"] = self._planes.ctypes.data + steps
        self.images["plane_pitch_bytes"] = self._pitches.ctypes.data + steps
        self.images["num_planes"] = 1


class Decoder:
    """Has one decode in flight at a time, on a CUDA stream of its own. It lasts as long as the process."""

    def __init__(self, device: DeviceBuffer) -> None:
        self._device = device
        self._cuda_stream = device.new_stream()
        self._decoder, self._parameters, self._tiff = c_void_p(), c_void_p(), c_void_p()
        self.source: FileBytes | str | None = None
        call("nvtiffDecoderCreateSimple", byref(self._decoder), self._cuda_stream)
        call("nvtiffDecodeParamsCreate", byref(self._parameters))
        call("nvtiffDecodeParamsSetOutputFormat", self._parameters, OUTPUT_RGB_I_UINT8)

    def open(self, source: FileBytes | str) -> None:
        """Takes a path, or memory that stays valid until `close`.

        Each decoder parses the file for itself, since nvTIFF does not say that threads may share that.
        """
        self.close()
        if isinstance(source, str):
            call("nvtiffStreamOpenFromFile", os.fsencode(source), byref(self._tiff))
        else:
            call("nvtiffStreamOpen", c_void_p(source.address), c_size_t(source.size), byref(self._tiff))
        self.source = source

    def close(self) -> None:
        if self.source is not None:
            self.source = None
            call("nvtiffStreamClose", self._tiff)

    def decode(self, batch: DecodeArguments) -> None:
        """Returns when the pixels are in place."""
        regions, images = c_void_p(batch.regions.ctypes.data), c_void_p(batch.images.ctypes.data)
        call("nvtiffDecodeParamsSetRegions", self._parameters, regions, c_uint32(len(batch.regions)))
        try:
            call("nvtiffDecode", self._tiff, self._decoder, self._parameters, images, self._cuda_stream)
        finally:
            # A call that failed may have queued work too.
            self._device.wait_for(self._cuda_stream)

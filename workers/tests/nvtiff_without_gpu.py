"""Runs the nvtiff worker with host memory for the device's, and tifffile in place of nvTIFF's decoder.

Files are opened, and parameters made, by the real library. The stand-in reads the binding's arrays by the
layout of `nvtiff.h`.
"""

import ctypes
import io
import struct

import numpy as np
import tifffile

import slidegate_workers
from host_memory import use_host_memory
from slidegate_workers import nvtiff

real_call = nvtiff.call
files = {}
regions = {}


def words(address, layout):
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def decode(tiff, _decoder, parameters, images, _stream):
    for index, (directory, x, y, width, height) in enumerate(regions[parameters.value]):
        planes, pitches, count = words(images.value + 24 * index, "QQI")
        assert (count, *words(pitches, "Q")) == (1, 3 * width)
        patch = np.ascontiguousarray(files[tiff.value][directory][y : y + height, x : x + width])
        ctypes.memmove(*words(planes, "Q"), patch.ctypes.data, patch.size)


def call(name, *arguments):
    if name == "nvtiffDecode":
        decode(*arguments)
    elif name != "nvtiffDecoderCreateSimple":
        real_call(name, *arguments)
    if name.startswith("nvtiffStreamOpen"):
        *source, tiff = arguments
        is_path = name.endswith("FromFile")
        file = source[0].decode() if is_path else io.BytesIO(ctypes.string_at(source[0], source[1].value))
        pages = tifffile.TiffFile(file).pages
        files[tiff._obj.value] = {page.offset: page.asarray() for page in pages}
    if name == "nvtiffDecodeParamsSetRegions":
        parameters, array, count = arguments
        regions[parameters.value] = [words(array.value + 24 * n, "QiiII") for n in range(count.value)]


use_host_memory()
nvtiff.call = call
slidegate_workers.main()

"""A reader for wsidata and LazySlide. Import it, and call `open_wsi(path, reader="slidegate")`."""

import os
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from wsidata.reader import READERS, ReaderBase, SlideProperties
from wsidata.reader.base import AssociatedImages

from . import _checks
from .openslide import OpenSlide

__all__ = ["SlidegateReader"]


class SlidegateReader(ReaderBase):  # type: ignore[misc]
    """It gives the pixels of wsidata's OpenSlide reader, and likewise ignores other readers' options."""

    name = "slidegate"
    pkg_namespaces = "slidegate"
    pkgs = "slidegate"

    def __init__(self, file: _checks.PathLike, **options: Any) -> None:
        self.file = os.fspath(file)
        stated = SlideProperties.from_mapping(self.reader.properties)
        # wsidata takes any vendor's property that looks like a scale, even one that is known to be false.
        mpp = self.reader._slide.mpp
        self.set_properties(replace(stated, mpp=mpp and mpp[1]))

    def create_reader(self) -> None:
        self.set_reader(OpenSlide(self.file))

    def detach_reader(self) -> None:
        self.set_reader(None)

    def get_region(
        self, x: float, y: float, width: int, height: int, level: int = 0, **options: Any
    ) -> NDArray[np.uint8]:
        corner, size = (int(x), int(y)), (int(width), int(height))
        return np.array(self.reader.read_region(corner, self.translate_level(level), size).convert("RGB"))

    def get_thumbnail(self, size: int, **options: Any) -> NDArray[np.uint8]:
        """`size` is the longer side."""
        longest = max(self.reader.dimensions)
        bounds = tuple(max(size * side // longest, 1) for side in self.reader.dimensions)
        return np.array(self.reader.get_thumbnail(bounds))

    @cached_property
    def associated_images(self) -> AssociatedImages:
        images = self.reader.associated_images
        return AssociatedImages({name: image.convert("RGB") for name, image in images.items()})


READERS[SlidegateReader.name] = SlidegateReader

"""A slide with OpenSlide's calls, read by slidegate."""

import math
import operator
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

from PIL import Image

from .. import _checks, _native
from .._readers import Settings
from .._slide import Slide
from ._base import AbstractSlide, Filename, OpenSlideCache, Pair, checked_size
from .lowlevel import OpenSlideError, OpenSlideUnsupportedFormatError

# OpenSlide keeps 32 MiB of tiles for each slide. This is for all the slides of a process together.
_CACHE_BYTES = 128 << 20
# A patch has few tiles, and programs that read one at a time often run a process on every core.
_MOST_THREADS = 4
# A level with more pixels than this is shrunk a block at a time, and never held whole.
_LARGEST_OVERVIEW = 1 << 26


def _open(path: str, cache_bytes: int) -> Slide:
    threads = min(_MOST_THREADS, len(os.sched_getaffinity(0)))
    return Slide(path, Settings.check(None, None, None, threads, None, None, None, cache_bytes), None)


class _AssociatedImages(Mapping[str, Image.Image]):
    def __init__(self, slide: Slide) -> None:
        self._arrays = slide.associated_images

    def __getitem__(self, name: str) -> Image.Image:
        try:
            return Image.fromarray(self._arrays[name]).convert("RGBA")
        except _native.SlideError as error:
            raise OpenSlideError(*error.args) from error

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return repr(self._arrays)


class OpenSlide(AbstractSlide):
    """A slide at a path or an address. Threads may share it, and it survives pickling and `fork`."""

    def __init__(self, filename: Filename) -> None:
        super().__init__()
        self._filename = filename
        self._path = _checks.path(os.fsdecode(filename))
        try:
            self._slide = _open(self._path, _CACHE_BYTES)
            self._profile = self._slide.icc_profile
        except _native.StorageError as error:
            raise OpenSlideError(*error.args) from error
        except OSError as error:
            raise OpenSlideUnsupportedFormatError(*error.args) from error
        if self._slide.format == "image":
            raise OpenSlideUnsupportedFormatError(f"{self._slide.path} is a plain picture: use open_slide")
        self._level_count = self._slide.level_count

    def __repr__(self) -> str:
        shown = self._slide.path if _native.is_address(self._path) else self._filename
        return f"{type(self).__name__}({shown!r})"

    @classmethod
    def detect_format(cls, filename: Filename) -> str | None:
        try:
            with OpenSlide(filename) as slide:
                return slide._slide.format
        except OpenSlideUnsupportedFormatError:
            return None

    def close(self) -> None:
        self._slide.close()

    @property
    def level_dimensions(self) -> tuple[Pair, ...]:
        return self._slide.level_dimensions

    @property
    def level_downsamples(self) -> tuple[float, ...]:
        return self._slide.level_downsamples

    @cached_property
    def _properties(self) -> dict[str, Any]:
        profile = {"openslide.icc-size": str(len(self._profile))} if self._profile else {}
        return dict(sorted({**self._slide.properties, **profile}.items()))

    @property
    def properties(self) -> Mapping[str, str]:
        return MappingProxyType(self._properties)

    @property
    def associated_images(self) -> Mapping[str, Image.Image]:
        return _AssociatedImages(self._slide)

    def read_region(self, location: Pair, level: int, size: Pair) -> Image.Image:
        corner, size = (operator.index(location[0]), operator.index(location[1])), checked_size(size)
        try:
            native = self._slide._for_host()
            # To OpenSlide a level that does not exist is empty.
            if 0 in size or not 0 <= level < self._level_count:
                return self._with_profile(Image.new("RGBA", size))
            pixels = native.read_rgba(level, corner, *size)
        except _native.SlideError as error:
            raise OpenSlideError(*error.args) from error
        return self._with_profile(Image.frombuffer("RGBA", size, pixels, "raw", "RGBA", 0, 1))

    def set_cache(self, cache: OpenSlideCache) -> None:
        super().set_cache(cache)
        try:
            self._slide._for_host()
            self._slide = _open(self._path, cache._capacity)
        except OSError as error:
            raise OpenSlideError(*error.args) from error

    def _overview(self, size: Pair) -> Image.Image:
        if math.prod(self.level_dimensions[self._level_for_thumbnail(size)]) <= _LARGEST_OVERVIEW:
            return super()._overview(size)
        try:
            pixels = self._slide.get_thumbnail((math.floor(size[0]), math.floor(size[1])))
        except _native.SlideError as error:
            raise OpenSlideError(*error.args) from error
        return self._with_profile(Image.fromarray(pixels))

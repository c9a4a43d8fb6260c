"""What slides and plain pictures have in common."""

import operator
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from io import BytesIO
from typing import TypeVar

from PIL import Image, ImageCms

from .. import _checks
from .lowlevel import OpenSlideError

PROPERTY_NAME_BACKGROUND_COLOR = "openslide.background-color"
PROPERTY_NAME_BARCODE = "openslide.barcode"
PROPERTY_NAME_BOUNDS_HEIGHT = "openslide.bounds-height"
PROPERTY_NAME_BOUNDS_WIDTH = "openslide.bounds-width"
PROPERTY_NAME_BOUNDS_X = "openslide.bounds-x"
PROPERTY_NAME_BOUNDS_Y = "openslide.bounds-y"
PROPERTY_NAME_COMMENT = "openslide.comment"
PROPERTY_NAME_MPP_X = "openslide.mpp-x"
PROPERTY_NAME_MPP_Y = "openslide.mpp-y"
PROPERTY_NAME_OBJECTIVE_POWER = "openslide.objective-power"
PROPERTY_NAME_QUICKHASH1 = "openslide.quickhash-1"
PROPERTY_NAME_VENDOR = "openslide.vendor"

Filename = str | bytes | os.PathLike[str]
Pair = tuple[int, int]
_Slide = TypeVar("_Slide", bound="AbstractSlide")


class OpenSlideCache:
    """A budget of `capacity` bytes for decoded tiles. All caches of one capacity are the same."""

    def __init__(self, capacity: int) -> None:
        self._capacity = _checks.whole("capacity", capacity, 0, 2**63)

    def __repr__(self) -> str:
        return f"OpenSlideCache({self._capacity})"


def checked_size(size: Pair) -> Pair:
    width, height = operator.index(size[0]), operator.index(size[1])
    if width < 0 or height < 0:
        raise OpenSlideError(f"a region cannot have a negative size, and {width} x {height} was asked for")
    return width, height


def flatten(region: Image.Image, slide: "AbstractSlide") -> Image.Image:
    """An RGBA region as RGB, with the slide's background colour where it is transparent."""
    background = slide.properties.get(PROPERTY_NAME_BACKGROUND_COLOR, "ffffff")
    picture = Image.new("RGB", region.size, f"#{background}")
    picture.paste(region, mask=region)
    picture.info.update(region.info)
    return picture


class AbstractSlide(ABC):
    """A pyramid of images. Level 0 is the finest, and every size is (width, height)."""

    def __init__(self) -> None:
        self._profile: bytes | None = None

    def __enter__(self: _Slide) -> _Slide:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @classmethod
    @abstractmethod
    def detect_format(cls, filename: Filename) -> str | None:
        """The name of the file's format, or None if this class does not open it."""

    @abstractmethod
    def close(self) -> None: ...

    @property
    @abstractmethod
    def level_dimensions(self) -> tuple[Pair, ...]: ...

    @property
    @abstractmethod
    def level_downsamples(self) -> tuple[float, ...]: ...

    @property
    @abstractmethod
    def properties(self) -> Mapping[str, str]: ...

    @property
    @abstractmethod
    def associated_images(self) -> Mapping[str, Image.Image]: ...

    @abstractmethod
    def read_region(self, location: Pair, level: int, size: Pair) -> Image.Image:
        """An RGBA image of `size` pixels of `level`, whose corner is at `location` on level 0."""

    @property
    def level_count(self) -> int:
        return len(self.level_dimensions)

    @property
    def dimensions(self) -> Pair:
        return self.level_dimensions[0]

    @property
    def color_profile(self) -> ImageCms.ImageCmsProfile | None:
        return ImageCms.ImageCmsProfile(BytesIO(self._profile)) if self._profile else None

    def get_best_level_for_downsample(self, downsample: float) -> int:
        """The coarsest level that is no coarser than `downsample`."""
        return max(sum(own <= downsample for own in self.level_downsamples) - 1, 0)

    def set_cache(self, cache: OpenSlideCache) -> None:
        """Keeps decoded tiles within the budget of `cache`, if the slide has tiles."""
        if not isinstance(cache, OpenSlideCache):
            raise TypeError(f"cache must be an OpenSlideCache, not a {type(cache).__name__}")

    def get_thumbnail(self, size: Pair) -> Image.Image:
        """The whole slide as an RGB image that fits in `size`."""
        thumbnail = self._overview(size)
        thumbnail.thumbnail(size, Image.Resampling.LANCZOS)
        return thumbnail

    def _level_for_thumbnail(self, size: Pair) -> int:
        width, height = self.dimensions
        return self.get_best_level_for_downsample(max(width / size[0], height / size[1]))

    def _overview(self, size: Pair) -> Image.Image:
        """The whole slide in RGB, with pixels enough for a thumbnail of `size`."""
        level = self._level_for_thumbnail(size)
        return flatten(self.read_region((0, 0), level, self.level_dimensions[level]), self)

    def _with_profile(self, image: Image.Image) -> Image.Image:
        if self._profile:
            image.info["icc_profile"] = self._profile
        return image

"""A stand-in for openslide-python: `import slidegate.openslide as openslide`. It needs Pillow."""

import sys

from . import deepzoom, lowlevel
from ._base import (
    PROPERTY_NAME_BACKGROUND_COLOR,
    PROPERTY_NAME_BARCODE,
    PROPERTY_NAME_BOUNDS_HEIGHT,
    PROPERTY_NAME_BOUNDS_WIDTH,
    PROPERTY_NAME_BOUNDS_X,
    PROPERTY_NAME_BOUNDS_Y,
    PROPERTY_NAME_COMMENT,
    PROPERTY_NAME_MPP_X,
    PROPERTY_NAME_MPP_Y,
    PROPERTY_NAME_OBJECTIVE_POWER,
    PROPERTY_NAME_QUICKHASH1,
    PROPERTY_NAME_VENDOR,
    AbstractSlide,
    Filename,
    OpenSlideCache,
)
from ._image import ImageSlide
from ._slide import OpenSlide
from .lowlevel import OpenSlideError, OpenSlideUnsupportedFormatError, OpenSlideVersionError

# The versions of openslide-python and of OpenSlide that it stands in for. Programs test them for features.
__version__ = "1.4.7"
__library_version__ = "4.0.1"

__all__ = [
    "PROPERTY_NAME_BACKGROUND_COLOR",
    "PROPERTY_NAME_BARCODE",
    "PROPERTY_NAME_BOUNDS_HEIGHT",
    "PROPERTY_NAME_BOUNDS_WIDTH",
    "PROPERTY_NAME_BOUNDS_X",
    "PROPERTY_NAME_BOUNDS_Y",
    "PROPERTY_NAME_COMMENT",
    "PROPERTY_NAME_MPP_X",
    "PROPERTY_NAME_MPP_Y",
    "PROPERTY_NAME_OBJECTIVE_POWER",
    "PROPERTY_NAME_QUICKHASH1",
    "PROPERTY_NAME_VENDOR",
    "AbstractSlide",
    "ImageSlide",
    "OpenSlide",
    "OpenSlideCache",
    "OpenSlideError",
    "OpenSlideUnsupportedFormatError",
    "OpenSlideVersionError",
    "deepzoom",
    "install",
    "lowlevel",
    "open_slide",
]


def open_slide(filename: Filename) -> OpenSlide | ImageSlide:
    """Opens a slide, or else a plain picture."""
    try:
        return OpenSlide(filename)
    except OpenSlideUnsupportedFormatError as refusal:
        # Pillow would give the first image of a damaged TIFF slide as if it were the slide.
        is_picture = ImageSlide.detect_format(filename) not in (None, "TIFF")
        if is_picture or isinstance(refusal.__cause__, FileNotFoundError):
            return ImageSlide(filename)
        raise


def install() -> None:
    """Makes `import openslide` give this module from now on, for libraries that you cannot edit."""
    this = sys.modules[__name__]
    if sys.modules.get("openslide", this) is not this:
        raise RuntimeError("openslide is imported already: call install() before whatever imports it")
    sys.modules.update({"openslide": this, "openslide.deepzoom": deepzoom, "openslide.lowlevel": lowlevel})

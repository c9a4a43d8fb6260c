"""The exceptions, which programs also import from here. OpenSlide's C functions have no stand-in."""

from .._native import SlideError


class OpenSlideError(SlideError):
    """A slide, or a part of one, cannot be read. The rest of an open slide still can."""


class OpenSlideUnsupportedFormatError(OpenSlideError):
    """The file is missing, or does not open as a slide."""


class OpenSlideVersionError(OpenSlideError):
    """Programs catch it where an old OpenSlide lacks a call. The stand-in lacks none."""

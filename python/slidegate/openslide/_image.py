"""A plain picture as a slide of one level."""

from collections.abc import Mapping

from PIL import Image

from ._base import AbstractSlide, Filename, Pair, checked_size
from .lowlevel import OpenSlideError


class ImageSlide(AbstractSlide):
    """A Pillow image, or a file that Pillow opens. Closing the slide leaves your own image open."""

    def __init__(self, file: Filename | Image.Image) -> None:
        super().__init__()
        self._file = file
        self._image: Image.Image | None = file if isinstance(file, Image.Image) else Image.open(file)
        self._profile = self._image.info.get("icc_profile")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._file!r})"

    @classmethod
    def detect_format(cls, filename: Filename) -> str | None:
        try:
            with Image.open(filename) as image:
                return image.format and str(image.format)
        except (OSError, Image.DecompressionBombError):
            return None

    def close(self) -> None:
        if self._image is not None and self._image is not self._file:
            self._image.close()
        self._image = None

    def _open_image(self) -> Image.Image:
        if self._image is None:
            raise ValueError(f"{self!r} is closed")
        return self._image

    @property
    def level_dimensions(self) -> tuple[Pair, ...]:
        return (self._open_image().size,)

    @property
    def level_downsamples(self) -> tuple[float, ...]:
        return (1.0,)

    @property
    def properties(self) -> Mapping[str, str]:
        return {}

    @property
    def associated_images(self) -> Mapping[str, Image.Image]:
        return {}

    def read_region(self, location: Pair, level: int, size: Pair) -> Image.Image:
        image, region = self._open_image(), Image.new("RGBA", checked_size(size))
        if level != 0:
            raise OpenSlideError(f"there is no level {level}: a plain picture has only level 0")
        x, y = location
        left, top = max(x, 0), max(y, 0)
        right, bottom = min(x + region.width, image.width), min(y + region.height, image.height)
        if left < right and top < bottom:
            region.paste(image.crop((left, top, right, bottom)), (left - x, top - y))
        return self._with_profile(region)

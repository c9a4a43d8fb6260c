"""A reader for MONAI: `PatchWSIDataset(data, reader=slidegate.monai.SlidegateWSIReader)`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from monai.data import BaseWSIReader
from monai.utils import ensure_tuple
from numpy.typing import DTypeLike, NDArray

from . import _checks
from .openslide import PROPERTY_NAME_OBJECTIVE_POWER, OpenSlide

__all__ = ["SlidegateWSIReader"]


class SlidegateWSIReader(BaseWSIReader):  # type: ignore[misc]
    """It takes the arguments of MONAI's OpenSlide reader, and gives its patches. MONAI's pairs are (y, x)."""

    backend = "slidegate"

    def verify_suffix(self, filename: Sequence[_checks.PathLike] | _checks.PathLike) -> bool:
        """A slide's format is told by its content."""
        return True

    def read(self, data: Sequence[_checks.PathLike] | _checks.PathLike) -> OpenSlide | list[OpenSlide]:
        slides = [OpenSlide(path) for path in ensure_tuple(data)]
        return slides[0] if len(slides) == 1 else slides

    def get_file_path(self, wsi: OpenSlide) -> str:
        return wsi._slide.path

    def get_level_count(self, wsi: OpenSlide) -> int:
        return wsi.level_count

    def get_size(self, wsi: OpenSlide, level: int) -> tuple[int, int]:
        return wsi.level_dimensions[level][::-1]

    def get_downsample_ratio(self, wsi: OpenSlide, level: int) -> float:
        return wsi.level_downsamples[level]

    def get_mpp(self, wsi: OpenSlide, level: int) -> tuple[float, float]:
        if wsi._slide.mpp is None:
            raise ValueError(f"{wsi._slide.path} states no scale, or a false one: ask for a level")
        (x, y), downsample = wsi._slide.mpp, wsi.level_downsamples[level]
        return y * downsample, x * downsample

    def get_power(self, wsi: OpenSlide, level: int) -> float:
        if PROPERTY_NAME_OBJECTIVE_POWER not in wsi.properties:
            raise ValueError(f"{wsi._slide.path} states no objective power: ask for a level or an mpp")
        return float(wsi.properties[PROPERTY_NAME_OBJECTIVE_POWER]) / wsi.level_downsamples[level]

    def _get_patch(
        self,
        wsi: OpenSlide,
        location: tuple[int, int],
        size: tuple[int, int],
        level: int,
        dtype: DTypeLike,
        mode: str,
    ) -> NDArray[Any]:
        # `read_region` would give a blank patch.
        _checks.whole("level", level, 0, wsi.level_count - 1)
        region = wsi.read_region(location[::-1], level, size[::-1]).convert(mode)
        return np.moveaxis(np.atleast_3d(np.array(region, dtype)), -1, self.channel_dim)

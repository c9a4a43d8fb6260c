"""Cuts a slide into the tiles of a Deep Zoom image, as openslide-python's module of this name does."""

import math
from typing import NamedTuple
from xml.etree import ElementTree

from PIL import Image

from ._base import AbstractSlide, Pair, flatten

__all__ = ["DeepZoomGenerator"]


class _Axis(NamedTuple):
    """The part of a slide that is shown, along x or y."""

    origin: int
    """Where it starts on level 0."""
    lengths: tuple[int, ...]
    """Its length on each level of the slide."""


class _Span(NamedTuple):
    """A tile, along x or y."""

    corner: int
    """Where it starts on level 0."""
    read: int
    """Its length on the slide's level."""
    shown: int
    """Its length on the Deep Zoom level."""


def _axis(slide: AbstractSlide, index: int, limit_bounds: bool) -> _Axis:
    start, side = (("x", "width"), ("y", "height"))[index]
    bounds, whole = slide.properties if limit_bounds else {}, slide.dimensions[index]
    share = int(bounds.get(f"openslide.bounds-{side}", whole)) / whole
    lengths = tuple(math.ceil(size[index] * share) for size in slide.level_dimensions)
    return _Axis(int(bounds.get(f"openslide.bounds-{start}", 0)), lengths)


class DeepZoomGenerator:
    """Level 0 is one pixel, each level is twice as fine as the one before, and the last is the finest.

    A tile has `tile_size` pixels a side, and `overlap` more on each side that has a neighbour. With
    `limit_bounds`, only the scanned part of the slide is shown. A tile's address is (column, row).
    """

    def __init__(
        self, osr: AbstractSlide, tile_size: int = 254, overlap: int = 1, limit_bounds: bool = False
    ) -> None:
        self._osr, self._tile_size, self._overlap, self._limit_bounds = osr, tile_size, overlap, limit_bounds
        self._axes = _axis(osr, 0, limit_bounds), _axis(osr, 1, limit_bounds)
        width, height = (axis.lengths[0] for axis in self._axes)
        halvings = (max(width, height) - 1).bit_length()
        self._downsamples = [1 << count for count in range(halvings, -1, -1)]
        self._sizes = tuple((math.ceil(width / step), math.ceil(height / step)) for step in self._downsamples)
        self._tiles = tuple((math.ceil(x / tile_size), math.ceil(y / tile_size)) for x, y in self._sizes)

    def __repr__(self) -> str:
        settings = f"tile_size={self._tile_size}, overlap={self._overlap}, limit_bounds={self._limit_bounds}"
        return f"{type(self).__name__}({self._osr!r}, {settings})"

    @property
    def level_count(self) -> int:
        return len(self._sizes)

    @property
    def level_dimensions(self) -> tuple[Pair, ...]:
        return self._sizes

    @property
    def level_tiles(self) -> tuple[Pair, ...]:
        """The columns and rows of each level."""
        return self._tiles

    @property
    def tile_count(self) -> int:
        return sum(map(math.prod, self._tiles))

    def _locate(self, level: int, address: Pair) -> tuple[int, _Span, _Span]:
        """The slide's level that a tile is read from, and the tile along x and along y."""
        if not 0 <= level < self.level_count:
            raise ValueError(f"there is no level {level}: the levels are 0 to {self.level_count - 1}")
        (column, row), (columns, rows) = address, self._tiles[level]
        if not (0 <= column < columns and 0 <= row < rows):
            raise ValueError(f"there is no tile at {address}: level {level} has {columns} by {rows}")
        source = self._osr.get_best_level_for_downsample(self._downsamples[level])
        downsample = self._osr.level_downsamples[source]
        scale = self._downsamples[level] / downsample

        def span(index: int) -> _Span:
            axis, tile = self._axes[index], address[index]
            start, end = tile * self._tile_size, min((tile + 1) * self._tile_size, self._sizes[level][index])
            start -= self._overlap if tile > 0 else 0
            end += self._overlap if tile + 1 < self._tiles[level][index] else 0
            read = min(math.ceil(scale * (end - start)), axis.lengths[source] - math.ceil(scale * start))
            return _Span(int(downsample * (scale * start) + axis.origin), read, end - start)

        return source, span(0), span(1)

    def get_tile_coordinates(self, level: int, address: Pair) -> tuple[Pair, int, Pair]:
        """The arguments of `read_region` for a tile."""
        source, across, down = self._locate(level, address)
        return (across.corner, down.corner), source, (across.read, down.read)

    def get_tile_dimensions(self, level: int, address: Pair) -> Pair:
        _, across, down = self._locate(level, address)
        return across.shown, down.shown

    def get_tile(self, level: int, address: Pair) -> Image.Image:
        """A tile in RGB."""
        tile = flatten(self._osr.read_region(*self.get_tile_coordinates(level, address)), self._osr)
        tile.thumbnail(self.get_tile_dimensions(level, address), Image.Resampling.LANCZOS)
        return tile

    def get_dzi(self, format: str) -> str:
        """The text of the `.dzi` file, for tiles that are saved as `format`: "jpeg" or "png"."""
        fields = {"TileSize": str(self._tile_size), "Overlap": str(self._overlap), "Format": format}
        image = ElementTree.Element("Image", fields, xmlns="http://schemas.microsoft.com/deepzoom/2008")
        width, height = self._sizes[-1]
        ElementTree.SubElement(image, "Size", Width=str(width), Height=str(height))
        return ElementTree.tostring(image, encoding="unicode")

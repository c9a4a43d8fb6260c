"""An open slide."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, BinaryIO, TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _checks, _grid, _native, _out
from ._device import Device, DeviceArray, gpu_index, stream_handle
from ._form import Form, PatchGeometry, Transform
from ._readers import Settings
from ._storage import FileObject, Storage

_Out = TypeVar("_Out")
# OpenSlide's standard properties that repeat a vendor's.
_COPIED = {"comment": "tiff.ImageDescription"}


@dataclass(frozen=True)
class Rejection:
    """A route that was passed over. `kind` is the reason's short name, such as "no-driver"."""

    route: str
    decoder: str | None
    kind: str
    reason: str


@dataclass(frozen=True)
class Route:
    """The route that reads a level, and why the ones before it do not."""

    name: str
    decoder: str | None
    codec: str | None
    host_only: str | None
    """Why pixels cannot go to the GPU, if they cannot."""
    rejected: tuple[Rejection, ...]
    versions: dict[str, str]

    def __str__(self) -> str:
        def named(route: str, decoder: str | None) -> str:
            return f"{route} with {decoder}" if decoder else route

        reasons = (f"  not {named(one.route, one.decoder)}: {one.reason}" for one in self.rejected)
        return "\n".join([named(self.name, self.decoder), *reasons])


def _picture(width: int, height: int, pixels: bytearray) -> NDArray[np.uint8]:
    return np.frombuffer(pixels, np.uint8).reshape(height, width, 3)


class _AssociatedImages(Mapping[str, NDArray[np.uint8]]):
    """Decodes an image when it is asked for."""

    def __init__(self, slide: "Slide", names: list[str]) -> None:
        self._slide, self._names = slide, names

    def __getitem__(self, name: str) -> NDArray[np.uint8]:
        if name not in self._names:
            raise KeyError(name)
        return _picture(*self._slide._for_host().associated(name))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<associated images {self._names}>"


class Slide:
    """A slide from `slidegate.open`. Any number of threads may read it at once, and it can be pickled."""

    def __init__(
        self,
        source: str | FileObject,
        settings: Settings,
        slide_mpp: tuple[float, float] | None,
        part: tuple[int, int] = (0, 0),
    ) -> None:
        self._part = part
        self._source, self._settings, self._slide_mpp = source, settings, slide_mpp
        self._path = _native.without_secrets(source) if isinstance(source, str) else source.name
        # Each place that pixels are wanted in has its own choice of routes.
        self._opened: dict[int | None, tuple[_native.Reader, _native.Slide]] | None = {}
        self._info: dict[str, Any] = {}
        self._on(settings.gpu)

    def _on(self, gpu: int | None) -> tuple[_native.Reader, _native.Slide]:
        opened = self._opened
        if opened is None:
            raise ValueError(f"{self._path} is closed")
        if (
            isinstance(self._source, FileObject)
            and (own := self._source.for_this_process()) is not self._source
        ):
            opened = self._opened = {}
            self._source = own
        if gpu not in opened:
            reader = self._settings._replace(gpu=gpu).reader()
            if isinstance(self._source, str):
                slide = reader.open(self._source, *self._part)
            else:
                slide = reader.open_object(self._path, self._source.size, self._source.read)
            info = json.loads(slide.info())
            self._info = self._info or info
            if any(info[key] != self._info[key] for key in ("format", "levels", "mpp")):
                raise _native.StorageError(
                    f"{self._path}: another slide has taken its place since it was opened"
                )
            opened.setdefault(gpu, (reader, slide))
        return opened[gpu]

    def _place(self, gpu: int | None) -> int | None:
        """A CUDA route that was asked for by name serves the host too, from the slide's own GPU."""
        named = self._settings.decoder is not None or (self._settings.route or "").lower().endswith("cuda")
        return self._settings.gpu if gpu is None and named else gpu

    def _for_host(self) -> _native.Slide:
        return self._on(self._place(None))[1]

    def close(self) -> None:
        """Closes the slide's files. Patches that were read stay valid."""
        self._opened = None

    def __enter__(self) -> "Slide":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": None if self._opened is None else {}}

    def __repr__(self) -> str:
        return f"Slide({self._path!r})"

    @property
    def path(self) -> str:
        """The path, or the address without its login and query."""
        return self._path

    @property
    def format(self) -> str:
        """`aperio`, `philips`, `generic-tiff`, `ome-tiff`, `dicom`, or OpenSlide's name for the vendor."""
        return str(self._info["format"])

    @property
    def warnings(self) -> tuple[str, ...]:
        """What is odd about the file, and what was done about it."""
        return tuple(self._info["warnings"])

    @property
    def mpp(self) -> tuple[float, float] | None:
        """Microns per pixel of level 0 along x and y, if they are known."""
        stated = self._info["mpp"]
        return self._slide_mpp or (stated and (stated["x"], stated["y"]))

    @property
    def dimensions(self) -> tuple[int, int]:
        return self.level_dimensions[0]

    @property
    def level_count(self) -> int:
        return len(self._info["levels"])

    @property
    def level_dimensions(self) -> tuple[tuple[int, int], ...]:
        return tuple((level["width"], level["height"]) for level in self._info["levels"])

    @property
    def level_downsamples(self) -> tuple[float, ...]:
        return tuple(level["downsample"] for level in self._info["levels"])

    def get_best_level_for_downsample(self, downsample: float) -> int:
        """The coarsest level that is no coarser than `downsample`."""
        return max(
            (level for level, own in enumerate(self.level_downsamples) if own <= downsample), default=0
        )

    @property
    def properties(self) -> Mapping[str, str]:
        """The metadata, under the names that OpenSlide gives it. It can identify a patient."""
        own: dict[str, str] = self._info["properties"]
        standard = {"vendor": self.format, "level-count": self.level_count}
        for index, level in enumerate(self._info["levels"]):
            standard |= {f"level[{index}].{key}": level[key] for key in ("width", "height", "downsample")}
            standard |= {f"level[{index}].tile-{key}": side for key, side in (level["tile"] or {}).items()}
        standard |= {f"mpp-{axis}": value for axis, value in (self._info["mpp"] or {}).items()}
        standard |= {key: own[source] for key, source in _COPIED.items() if source in own}
        named = {
            f"openslide.{key}": str(value).removesuffix(".0" if isinstance(value, float) else "")
            for key, value in standard.items()
        }
        return MappingProxyType(dict(sorted((named | own).items())))

    @property
    def associated_images(self) -> Mapping[str, NDArray[np.uint8]]:
        """The label, macro and thumbnail, where the slide has them, as (H, W, 3) arrays."""
        return _AssociatedImages(self, self._info["associated"])

    @property
    def icc_profile(self) -> bytes | None:
        """The colour profile. It is never applied to the pixels."""
        return self._for_host().icc_profile()

    @property
    def route(self) -> Route:
        """The route of level 0 to the slide's device."""
        return self.level_route(0)

    def level_route(self, level: int) -> Route:
        """The route of any level to the slide's device."""
        found = json.loads(self._on(self._settings.gpu)[1].selection(_checks.whole("level", level, 0)))
        rejected = tuple(
            Rejection(one["route"], one.get("decoder"), one["reason"]["kind"], one["reason"]["message"])
            for one in found["rejected"]
        )
        versions = dict(found["versions"])
        return Route(found["name"], found["decoder"], found["codec"], found["host_only"], rejected, versions)

    @overload
    def read_patches(
        self,
        coordinates: ArrayLike,
        size: _checks.Size,
        *,
        level: int = 0,
        mpp: _checks.Mpp | None = None,
        magnification: float | None = None,
        tolerance: float | None = None,
        device: Device = None,
        out: None = None,
        transform: Transform | None = None,
        interpolation: str | None = None,
        turns: ArrayLike | None = None,
        stream: object = None,
    ) -> NDArray[Any] | DeviceArray: ...
    @overload
    def read_patches(
        self,
        coordinates: ArrayLike,
        size: _checks.Size,
        *,
        level: int = 0,
        mpp: _checks.Mpp | None = None,
        magnification: float | None = None,
        tolerance: float | None = None,
        device: Device = None,
        out: _Out,
        transform: Transform | None = None,
        interpolation: str | None = None,
        turns: ArrayLike | None = None,
        stream: object = None,
    ) -> _Out: ...
    def read_patches(
        self,
        coordinates: ArrayLike,
        size: _checks.Size,
        *,
        level: int = 0,
        mpp: _checks.Mpp | None = None,
        magnification: float | None = None,
        tolerance: float | None = None,
        device: Device = None,
        out: Any = None,
        transform: Transform | None = None,
        interpolation: str | None = None,
        turns: ArrayLike | None = None,
        stream: object = None,
    ) -> Any:
        """Reads one patch at each (x, y) of `coordinates`: its top-left corner, in level-0 pixels.

        `size` is a side or (width, height), in pixels of `level`, `mpp` or `magnification`. A level within
        `tolerance` of the scale is read as stored; the default is 0.05 for a magnification and 0 for `mpp`.
        `interpolation` is "bilinear", "bicubic", "lanczos" or, for a label mask, "nearest".

        The result is uint8 of shape (N, H, W, 3), or float16 of shape (N, 3, S, S) with a `transform`. It is
        a NumPy array on the host and a `DeviceArray` on a GPU, or `out` itself. Without `device`, it goes
        where `out` is, or else to the slide's device. What lies outside the slide is white.

        `turns` has a number for each patch: 1 mirrors left and right, 2 mirrors top and bottom, 4 then swaps
        rows and columns, and they add up. Work that is queued on `stream` after the call sees the pixels.
        """
        interpolation = self._settings.filter(interpolation)
        form = Form(size, level, mpp, self._slide_mpp, transform, interpolation, magnification, tolerance)
        corners = _checks.corners(coordinates)
        count = len(corners)
        request = (form.native, corners.tobytes(), _checks.turns(turns, count))
        handle = None if stream is None else stream_handle(stream)
        given = None if out is None else _out.describe(out, form.shape(count), form.dtype)
        gpu = gpu_index(device) if device is not None else given.gpu if given else self._settings.gpu
        if given and given.gpu != gpu:
            there, here = ("the host" if place is None else f"cuda:{place}" for place in (given.gpu, gpu))
            raise ValueError(f"out is on {there}, and device asks for {here}")
        if gpu is None and handle is not None:
            raise ValueError("a stream is for reads to a GPU, and this one is to the host")
        reader, slide = self._on(self._place(gpu))

        if gpu is None:
            out = np.empty(form.shape(count), form.dtype) if given is None else out
            failures = slide.read_to_host(*request, given.address if given else out.ctypes.data)
        elif given and not isinstance(out, DeviceArray):
            failures = slide.read_to_device(
                *request, given.address, given.stream if handle is None else handle
            )
        else:
            if given is None:
                out = DeviceArray(reader.allocate(form.native, count), gpu, form.shape(count), form.dtype)
            elif handle is not None:
                out.record_stream(stream)
            failures = slide.read_to_pooled(*request, out._memory)
            if handle is not None:
                out.record_stream(stream)
        if failures:
            index, reason = failures[0]
            x, y = corners[index]
            raise _native.SlideError(
                f"{len(failures)} of {count} patches failed; patch {index}, at ({x}, {y}): {reason}"
            )
        return out

    def read_region(self, location: tuple[int, int], level: int, size: tuple[int, int]) -> NDArray[np.uint8]:
        """OpenSlide's call, but the result is an (H, W, 3) array."""
        pixels: NDArray[np.uint8] = np.asarray(
            self.read_patches([location], size, level=level, device="cpu")
        )[0]
        return pixels

    def get_thumbnail(self, size: _checks.Size) -> NDArray[np.uint8]:
        """The whole slide as an (H, W, 3) array that fits in `size`."""
        return _picture(*self._for_host().thumbnail(*_checks.size(size)))

    @contextmanager
    def _named_in_errors(self) -> Iterator[_native.Slide]:
        slide = self._for_host()
        try:
            yield slide
        except ValueError as error:
            raise ValueError(f"{self._path}: {error}") from None

    def patch_geometry(
        self,
        size: _checks.Size,
        *,
        level: int = 0,
        mpp: _checks.Mpp | None = None,
        magnification: float | None = None,
        tolerance: float | None = None,
    ) -> PatchGeometry:
        """The level that such patches are read from, what they cover, and the scale that they really have."""
        form = Form(size, level, mpp, self._slide_mpp, magnification=magnification, tolerance=tolerance)
        with self._named_in_errors() as slide:
            return PatchGeometry(*slide.patch_geometry(form.native))

    def tissue_mask(self) -> NDArray[np.bool_]:
        """Where the tissue is, as an (H, W) array that spans the whole slide at about 8 microns a pixel."""
        width, height, pixels = self._for_host().tissue_mask(self._slide_mpp)
        return np.frombuffer(pixels, np.bool_).reshape(height, width)

    def tissue_grid(
        self,
        size: _checks.Size,
        *,
        level: int = 0,
        mpp: _checks.Mpp | None = None,
        magnification: float | None = None,
        tolerance: float | None = None,
        min_tissue: float = 0.15,
        max_enlargement: float = 4.0,
        overlap: int = 0,
        edges: bool = False,
        mask: _grid.Mask | None = None,
    ) -> NDArray[np.int64]:
        """The coordinates, row by row, of the patches of which at least `min_tissue` is tissue.

        Neighbours share `overlap` pixels. With `edges`, patches may reach past the slide's right and bottom
        edges. `mask` replaces the tissue that is found: it is the path of a GeoJSON file or of a picture,
        GeoJSON itself, or an array that spans the whole slide. With `min_tissue=0` every patch is kept, or
        every patch that touches `mask`. A scale that is more than `max_enlargement` times finer than the
        slide's is refused.
        """
        form = Form(size, level, mpp, self._slide_mpp, magnification=magnification, tolerance=tolerance)
        grid = _grid.Grid.check(min_tissue, max_enlargement, overlap, edges)
        with self._named_in_errors() as slide:
            return _checks.corner_array(slide.tissue_grid(form.native, grid, _grid.mask(mask)))

    def tissue_preview(
        self,
        size: _checks.Size,
        *,
        level: int = 0,
        mpp: _checks.Mpp | None = None,
        magnification: float | None = None,
        tolerance: float | None = None,
        min_tissue: float = 0.15,
        max_enlargement: float = 4.0,
        overlap: int = 0,
        edges: bool = False,
        mask: _grid.Mask | None = None,
        coordinates: ArrayLike | None = None,
        bounds: _checks.Size = 1024,
        path: _checks.PathLike | None = None,
    ) -> NDArray[np.uint8]:
        """The slide with its mask and its `tissue_grid`, as an (H, W, 3) array that fits in `bounds`.

        `coordinates` are shown in place of the grid. With `path`, the picture is also saved there as a PNG.
        """
        form = Form(size, level, mpp, self._slide_mpp, magnification=magnification, tolerance=tolerance)
        grid = _grid.Grid.check(min_tissue, max_enlargement, overlap, edges)
        if path is not None and Path(path).suffix.lower() != ".png":
            raise ValueError(f"a preview is a PNG, so its name must end in .png, and {path} does not")
        with self._named_in_errors() as slide:
            shown = _grid.mask(self.tissue_mask() if mask is None else mask)
            if coordinates is None:
                keeps_all = mask is None and min_tissue == 0
                coordinates = _checks.corner_array(
                    slide.tissue_grid(form.native, grid, None if keeps_all else shown)
                )
            corners = _checks.corners(coordinates).tobytes()
            picture, png = slide.tissue_preview(form.native, shown, corners, _checks.size(bounds))
        if path is not None:
            Path(path).write_bytes(png)
        return _picture(*picture)


def open(
    path: _checks.PathLike | BinaryIO,
    *,
    device: Device = None,
    route: str | None = None,
    decoder: str | None = None,
    threads: int = 0,
    policy: _checks.PathLike | None = None,
    batch_size: int | None = None,
    slide_mpp: _checks.Mpp | None = None,
    storage: Storage | None = None,
    series: int = 0,
    focal_plane: int = 0,
    match_openslide: bool = False,
) -> Slide:
    """Opens a slide: a file or a folder of DICOM files, by its path or address, or a seekable file object.

    `device` is where patches go unless a read says otherwise. A `route` or `decoder` that is named is used or
    fails; otherwise the first that works is chosen, among those that `policy` accepts, for reads of
    `batch_size` patches. `threads` is how many decode one read, and 0 means one for each core. `slide_mpp`
    overrides the scale that the file states. `storage` has the settings for an address.
    `series` chooses an OME series or scanned region, largest first, and `focal_plane` a plane of a z-stack.

    With `match_openslide`, patches are those of OpenSlide's `read_region`, converted to RGB and resized by
    Pillow: they have its choice of level, its interpolated corners, a bicubic filter and a black fill.
    """
    settings = Settings.check(
        device, route, decoder, threads, policy, batch_size, storage, match_openslide=match_openslide
    )
    part = (_checks.whole("series", series, 0), _checks.whole("focal_plane", focal_plane, 0))
    source: str | FileObject
    if _checks.is_path(path):
        source = _checks.path(path)
        if not _native.is_address(source):
            os.stat(path)
    elif part != (0, 0):
        raise ValueError("series and focal_plane need a path or an address, not a file object")
    else:
        source = FileObject(cast(BinaryIO, path))
    return Slide(source, settings, _checks.mpp("slide_mpp", slide_mpp), part)

"""Batches of patches from many slides."""

import atexit
import os
import sys
import time
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _checks, _native
from ._device import Device, DeviceArray, on_host
from ._form import Form, Transform
from ._readers import Settings
from ._slide import Slide

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True, eq=False)
class Batch:
    """Patches, and where each came from."""

    pixels: NDArray[Any] | DeviceArray
    slides: NDArray[np.int64]
    """Indexes into the loader's `paths`."""
    coordinates: NDArray[np.int64]
    turns: NDArray[np.uint8]
    decoded_by: str
    """What really decoded the tiles: "gpu", "hybrid" or "cpu", or several joined by "+"."""

    def __len__(self) -> int:
        return len(self.slides)


@dataclass(frozen=True, slots=True)
class Skipped:
    """A patch that was left out. Without `coordinates` it is a whole slide, whose grid could not be made."""

    slide: int
    coordinates: tuple[int, int] | None
    reason: str


# The epochs whose threads may still run, and the loader of each.
_feeds: dict[_native.Feed, object] = {}


def _finish(feeds: Sequence[_native.Feed]) -> None:
    for feed in feeds:
        feed.stop()
    while not all(feed.is_finished() for feed in feeds):
        time.sleep(0.001)


# A thread that is still inside a library when the process unloads it would crash.
atexit.register(lambda: _finish(list(_feeds)))


def _distributed() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return _checked_rank(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    return 0, 1


def _checked_rank(rank: object, world_size: object) -> tuple[int, int]:
    count = _checks.whole("world_size", world_size, 1)
    return _checks.whole("rank", rank, 0, count - 1), count


class Loader:
    """Yields a `Batch` at a time from slides of any formats, reading ahead on threads of its own.

    `coordinates` has one array of level-0 (x, y) for each slide. Without it, each slide's `tissue_grid` is
    used. `slide_mpp` has a scale or None for each slide. Each pass over the loader is an epoch, which covers
    every patch exactly once over all the ranks of `torch.distributed`, or of `rank` and `world_size`.

    `shuffle` mixes the patches of `shuffle_slides` slides at a time, and `augment` gives each patch a random
    turn; both follow from `seed` and the epoch. `prefetch` batches are read at once. With `on_error="skip"`,
    patches that cannot be read are left out and listed in `skipped`. The other arguments are those of
    `slidegate.open` and `Slide.read_patches`.
    """

    def __init__(
        self,
        paths: Iterable[_checks.PathLike],
        size: _checks.Size,
        *,
        batch_size: int,
        coordinates: Iterable[ArrayLike] | None = None,
        min_tissue: float = 0.15,
        level: int = 0,
        mpp: _checks.Mpp | None = None,
        slide_mpp: Sequence[_checks.Mpp | None] | None = None,
        transform: Transform | None = None,
        augment: bool = False,
        device: Device = None,
        route: str | None = None,
        decoder: str | None = None,
        threads: int = 0,
        policy: _checks.PathLike | None = None,
        prefetch: int = 3,
        shuffle: bool = False,
        shuffle_slides: int = 8,
        seed: int = 0,
        drop_last: bool = False,
        on_error: Literal["raise", "skip"] = "raise",
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if isinstance(paths, str | bytes | os.PathLike):
            raise TypeError("paths must be a list of slides, not one path")
        if isinstance(paths, set | frozenset):
            raise TypeError("paths must be in an order, which a set is not: sort it")
        if on_error not in ("raise", "skip"):
            raise ValueError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
        if not 0 <= min_tissue <= 1:
            raise ValueError(f"min_tissue must be from 0 to 1, not {min_tissue}")
        self._paths = tuple(map(_checks.path, paths))
        self._batch_size = _checks.whole("batch_size", batch_size, 1)
        self._form = Form(size, level, mpp, None, transform)
        self._prefetch = _checks.whole("prefetch", prefetch, 1, 256)
        self._window = _checks.whole("shuffle_slides", shuffle_slides, 1, 65536) if shuffle else 1
        # The patches of each slide in a batch are a read of their own.
        each = -(-self._batch_size // max(min(self._window, len(self._paths)), 1))
        self._settings = Settings.check(device, route, decoder, threads, policy, each)
        stated = [None] * len(self._paths) if slide_mpp is None else slide_mpp
        self._scales = [_checks.mpp("slide_mpp", one) for one in self._one_each("slide_mpp", stated)]
        self._seed = _checks.whole("seed", seed, 0, 2**64 - 1)
        self._shuffle, self._augment, self._drop_last = bool(shuffle), bool(augment), bool(drop_last)
        self._skip = on_error == "skip"
        self._rank = None if rank is None and world_size is None else _checked_rank(rank, world_size)
        self._epoch = 0
        self._token = object()
        if augment and transform is None and self._form.size[0] != self._form.size[1]:
            raise ValueError("augment rotates patches, so they must be square, or have a transform")

        reader = self._settings.reader()
        if self._settings.gpu is not None:
            reader.allocate(self._form.native, 0)
        if not self._skip:
            for path in self._paths:
                os.stat(path)
        self._ungridded: list[Skipped] = []
        self._take(
            self._grids(min_tissue) if coordinates is None else self._one_each("coordinates", coordinates)
        )
        self._total = sum(self._work.counts())
        self._skipped = list(self._ungridded)

    def _one_each(self, name: str, values: Iterable[_T]) -> list[_T]:
        listed = list(values) if isinstance(values, Iterable) else [values]
        if len(listed) != len(self._paths):
            raise ValueError(
                f"{name} must have one entry for each of {len(self._paths)} slides, not {len(listed)}"
            )
        return listed

    def _take(self, arrays: Iterable[ArrayLike]) -> None:
        corners = (
            _checks.corners(array, f"coordinates[{index}]").tobytes() for index, array in enumerate(arrays)
        )
        self._work = _native.Work(zip(self._paths, self._scales, corners, strict=True))

    def _grids(self, min_tissue: float) -> Sequence[ArrayLike]:
        # On the CPU, so that every rank finds the same grid, whichever GPU and decoder it has.
        route = "openslide" if (self._settings.route or "").lower() == "openslide" else None
        settings, form = Settings(None, route, None, self._settings.threads, None, None), self._form

        def grid(index: int) -> ArrayLike:
            try:
                with Slide(self._paths[index], settings, self._scales[index]) as slide:
                    return slide.tissue_grid(form.size, level=form.level, mpp=form.mpp, min_tissue=min_tissue)
            except (_native.SlideError, ValueError) as error:
                if not self._skip:
                    raise
                self._ungridded.append(Skipped(index, None, str(error)))
                return []

        pool = ThreadPoolExecutor(min(settings.threads or len(os.sched_getaffinity(0)), 8))
        try:
            grids = list(pool.map(grid, range(len(self._paths))))
        finally:
            pool.shutdown(cancel_futures=True)
        self._ungridded.sort(key=lambda skipped: skipped.slide)
        return grids

    @property
    def paths(self) -> tuple[str, ...]:
        return self._paths

    @property
    def coordinates(self) -> list[NDArray[np.int64]]:
        """A copy of every slide's patches, for all ranks together."""
        slides = range(len(self._paths))
        return [np.frombuffer(self._work.corners(slide), np.int64).reshape(-1, 2).copy() for slide in slides]

    @property
    def skipped(self) -> list[Skipped]:
        """What this rank has left out of the latest epoch so far."""
        return self._skipped

    def set_epoch(self, epoch: int) -> None:
        """Sets the number of the next epoch. Otherwise they count up from 0."""
        self._epoch = _checks.whole("epoch", epoch, 0, 2**63)

    def _share(self) -> tuple[int, int, int]:
        """This rank, the number of ranks, and this rank's number of batches."""
        rank, ranks = self._rank or _distributed()
        if self._drop_last:
            return rank, ranks, self._total // ranks // self._batch_size
        own = self._total * (rank + 1) // ranks - self._total * rank // ranks
        return rank, ranks, min(-(-self._total // (ranks * self._batch_size)), own)

    def __len__(self) -> int:
        """This rank's number of batches in an epoch, if none is skipped whole."""
        return self._share()[2]

    def __iter__(self) -> Generator[Batch, None, None]:
        rank, ranks, steps = self._share()
        order = SimpleNamespace(
            batch_size=self._batch_size,
            steps=steps,
            shuffle=self._shuffle,
            augment=self._augment,
            window=self._window,
            seed=self._seed,
            epoch=self._epoch,
            rank=rank,
            world_size=ranks,
        )
        self._epoch += 1
        self._skipped = list(self._ungridded)
        return self._batches(order, self._skipped)

    def _batches(self, order: object, skipped: list[Skipped]) -> Generator[Batch, None, None]:
        form, gpu, reader = self._form, self._settings.gpu, self._settings.reader()
        for earlier in list(_feeds):
            if earlier.is_finished():
                _feeds.pop(earlier, None)
        feed = _native.Feed(
            reader, self._work, form.native, order, gpu is not None, self._skip, self._prefetch
        )
        try:
            _feeds[feed] = self._token
            while delivery := feed.next():
                memory, slides, corners, turns, decoded_by, failures = delivery
                if failures:
                    skipped.extend(Skipped(slide, (x, y), reason) for slide, (x, y), reason in failures)
                if not turns:
                    continue
                shape = form.shape(len(turns))
                yield Batch(
                    on_host(memory, shape, form.dtype)
                    if isinstance(memory, _native.HostMemory)
                    else DeviceArray(memory, gpu or 0, shape, form.dtype),
                    np.frombuffer(slides, np.int64),
                    np.frombuffer(corners, np.int64).reshape(-1, 2),
                    np.frombuffer(turns, np.uint8),
                    decoded_by,
                )
        finally:
            feed.stop()

    def close(self) -> None:
        """Ends the epochs that are under way, and waits until their files are closed."""
        _finish([feed for feed, token in list(_feeds.items()) if token is self._token])

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_token": object(), "_work": self.coordinates}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._take(state["_work"])

"""Batches of patches from many slides."""

import atexit
import json
import os
import sys
import time
import warnings
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _checks, _grid, _native
from ._device import Device, DeviceArray, on_host
from ._form import Form, Transform
from ._readers import Settings
from ._storage import Storage
from ._table import PatchTable, is_table
from ._training import Balance, Jitter, Label, SlideColumns, TrainingOptions, TrainingSet, checked_classes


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
    rows: NDArray[np.int64]
    """Indexes into the loader's table, or else into its slides' coordinates laid end to end."""
    labels: NDArray[np.int64] | None
    """Indexes into the loader's `classes`. Integer labels stay as they are, unless `classes` was given."""

    def __len__(self) -> int:
        return len(self.slides)


@dataclass(frozen=True, slots=True)
class Skipped:
    """One patch that was left out, or many of one slide."""

    slide: int
    coordinates: tuple[int, int] | None
    """None for a slide that cannot be opened, or has over 100 bad patches."""
    reason: str
    count: int = 1
    """How many patches it stands for. It is 0 for a slide that was left out before its grid was made."""


class SlideWarning(UserWarning):
    """Something about one slide of a loader that its user should know. `slide` is an index into `paths`."""

    def __init__(self, message: str, slide: int = -1) -> None:
        super().__init__(message)
        self.slide = slide


class ReadAhead(NamedTuple):
    """The batches that are ahead of the consumer: those being read, and those that wait to be taken."""

    reading: int
    ready: int


class _Entry(NamedTuple):
    path: str
    mpp: tuple[float, float] | None
    corners: bytes | None
    columns: SlideColumns
    left_out: str | None = None
    mask: _grid.NativeMask = None


class _Start(NamedTuple):
    """Where a pass begins: at the start of an epoch, or at a saved state within it."""

    epoch: int
    state: str | None = None


class _Options(NamedTuple):
    batch_size: int
    grid: _grid.Grid
    shuffle: bool
    shuffle_slides: int
    augment: bool
    seed: int
    drop_last: bool
    skip: bool
    prefetch: int | None
    prefetch_bytes: int


# The epochs whose threads may still run, and the loader of each.
_running: dict[_native.Epoch, object] = {}


def _finish(epochs: Sequence[_native.Epoch]) -> None:
    for epoch in epochs:
        epoch.stop()
    while not all(epoch.is_finished() for epoch in epochs):
        time.sleep(0.001)


# A thread that is still inside a library when the process unloads it would crash.
atexit.register(lambda: _finish(list(_running)))


def _distributed() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return _checked_rank(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    return 0, 1


def _refuse_data_loader_workers() -> None:
    data = sys.modules.get("torch.utils.data")
    worker = data and data.get_worker_info()
    if worker and worker.num_workers > 1:
        raise RuntimeError(
            f"each of the DataLoader's {worker.num_workers} workers would yield the same patches: "
            "iterate over the loader itself, or give each worker its own rank and world_size"
        )


def _checked_rank(rank: object, world_size: object) -> tuple[int, int]:
    count = _checks.whole("world_size", world_size, 1)
    return _checks.whole("rank", rank, 0, count - 1), count


class Loader:
    """Yields a `Batch` at a time from slides of any formats, reading ahead on threads of its own.

    `coordinates` has one array of level-0 (x, y) for each slide. Without it, each slide's `tissue_grid` is
    used. `slide_mpp` and `masks` have a scale or a mask, or None, for each slide. Each pass over the loader
    is an epoch, which covers every patch exactly once over all the ranks of `torch.distributed`, or of
    `rank` and `world_size`.

    `shuffle` mixes the patches of `shuffle_slides` slides at a time, and `augment` gives each patch a random
    turn; both follow from `seed` and the epoch. The loader finds how many batches to read at once, within
    `prefetch_bytes` of memory, unless `prefetch` fixes the number. With `on_error="skip"`, damaged patches
    and slides are left out and listed in `skipped`. The other arguments are those of `slidegate.open`,
    `Slide.read_patches` and `Slide.tissue_grid`.

    For training, `paths` may be a `PatchTable` or anything that makes one. `labels` and `weights` are then a
    column's name or one value for each row, and otherwise one value or one array for each slide. With
    `weights`, `balance`, `class_shares`, `epoch_size` or `max_per_slide`, each epoch is drawn anew, and all
    but the last turn `shuffle` on. `annotations` has GeoJSON or None for each slide, to label its patches
    by. `random_positions` moves each patch within tissue, and `jitter` changes its colours.
    """

    def __init__(
        self,
        paths: Iterable[_checks.PathLike] | PatchTable | Any,
        size: _checks.Size,
        *,
        batch_size: int,
        coordinates: Iterable[ArrayLike] | None = None,
        min_tissue: float = 0.15,
        max_enlargement: float = 4.0,
        overlap: int = 0,
        edges: bool = False,
        masks: Iterable[_grid.Mask | None] | None = None,
        level: int = 0,
        mpp: _checks.Mpp | None = None,
        magnification: float | None = None,
        tolerance: float | None = None,
        slide_mpp: Sequence[_checks.Mpp | None] | None = None,
        transform: Transform | None = None,
        interpolation: str | None = None,
        match_openslide: bool = False,
        augment: bool = False,
        device: Device = None,
        route: str | None = None,
        decoder: str | None = None,
        threads: int = 0,
        policy: _checks.PathLike | None = None,
        prefetch: int | None = None,
        prefetch_bytes: int = 2 << 30,
        shuffle: bool | None = None,
        shuffle_slides: int = 128,
        seed: int = 0,
        drop_last: bool = False,
        on_error: Literal["raise", "skip"] = "raise",
        rank: int | None = None,
        world_size: int | None = None,
        storage: Storage | None = None,
        labels: str | Iterable[Any] | None = None,
        classes: Iterable[Label] | None = None,
        annotations: Iterable[Any] | None = None,
        min_annotated: float = 0.5,
        unannotated: Label | None = None,
        weights: str | Iterable[Any] | None = None,
        balance: Balance | None = None,
        class_shares: Mapping[Any, float] | None = None,
        max_per_slide: int | None = None,
        epoch_size: int | None = None,
        random_positions: bool = False,
        jitter: Jitter | None = None,
    ) -> None:
        self._table = None
        if is_table(paths):
            if coordinates is not None:
                raise ValueError("a table has its own coordinates, so give no others")
            self._table = paths if isinstance(paths, PatchTable) else PatchTable(paths)
            paths = self._table.paths
        if isinstance(paths, str | bytes | os.PathLike):
            raise TypeError("paths must be a list of slides or a table, not one path")
        if isinstance(paths, set | frozenset):
            raise TypeError("paths must be in an order, which a set is not: sort it")
        if on_error not in ("raise", "skip"):
            raise ValueError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
        given = list(cast("Iterable[_checks.PathLike]", paths))
        if not all(map(_checks.is_path, given)):
            raise TypeError("paths must be paths or addresses; only slidegate.open takes a file object")
        self._paths = tuple(map(_checks.path, given))
        if (
            masks is not None
            and not random_positions
            and (coordinates is not None or self._table is not None)
        ):
            raise ValueError("masks are for grids, so give either them or the patches' coordinates")
        if annotations is not None and labels is not None:
            raise ValueError("give labels or annotations, not both")
        if annotations is None and unannotated is not None:
            raise ValueError("unannotated is a class for patches outside annotations, but there are none")
        for_each_slide = (self._table, coordinates, masks, slide_mpp, labels, weights, annotations)
        if all(each is None for each in for_each_slide):
            # A folder of several DICOM series stands for each of them.
            listed = (_native.slides_in(path) if os.path.isdir(path) else [path] for path in self._paths)
            self._paths = tuple(path for slides in listed for path in slides)
        self._names = tuple(map(_native.without_secrets, self._paths))
        if shuffle is None:
            shuffle = any(each is not None for each in (weights, balance, class_shares, epoch_size))
        self._options = _Options(
            batch_size=_checks.whole("batch_size", batch_size, 1),
            grid=_grid.Grid.check(min_tissue, max_enlargement, overlap, edges),
            shuffle=bool(shuffle),
            shuffle_slides=_checks.whole("shuffle_slides", shuffle_slides, 1, 65536) if shuffle else 1,
            augment=bool(augment),
            seed=_checks.whole("seed", seed, 0, 2**64 - 1),
            drop_last=bool(drop_last),
            skip=on_error == "skip",
            prefetch=None if prefetch is None else _checks.whole("prefetch", prefetch, 1, 256),
            prefetch_bytes=_checks.whole("prefetch_bytes", prefetch_bytes, 1, sys.maxsize),
        )
        self._settings = Settings.check(
            device, route, decoder, threads, policy, batch_size, storage, match_openslide=match_openslide
        )
        interpolation = self._settings.filter(interpolation)
        self._form = Form(size, level, mpp, None, transform, interpolation, magnification, tolerance)
        stated = [None] * len(self._paths) if slide_mpp is None else slide_mpp
        self._scales = [
            _checks.mpp("slide_mpp", one) for one in _checks.one_each("slide_mpp", stated, len(self._paths))
        ]
        self._rank = None if rank is None and world_size is None else _checked_rank(rank, world_size)
        self._next = self._current = _Start(0)
        self._warnings: dict[tuple[int, str], SlideWarning] = {}

        training_set, named = TrainingSet(self._paths, self._table), checked_classes(classes)
        found, slide_labels = training_set.labels(labels, named)
        rows, slide_weights = training_set.rows(), training_set.weights(weights)
        self._columns = list(
            map(SlideColumns, rows, slide_labels, slide_weights, training_set.annotations(annotations))
        )
        self._training = TrainingOptions.check(
            classes=found,
            min_annotated=min_annotated,
            unannotated=unannotated,
            balance=balance,
            class_shares=class_shares,
            max_per_slide=max_per_slide,
            epoch_size=epoch_size,
            random_positions=random_positions,
            jitter=jitter,
        )
        self._classes = tuple(found)
        are_integers = named is None and found and isinstance(found[0], int)
        self._label_values = np.array(found, np.int64) if are_integers else None

        if self._settings.gpu is not None:
            self._settings.reader().allocate(self._form.native, 0)
        corners: Iterable[bytes | None] = [None] * len(self._paths)
        if self._table:
            corners = training_set.corners()
        elif coordinates is not None:
            arrays = enumerate(_checks.one_each("coordinates", coordinates, len(self._paths)))
            corners = (_checks.corners(array, f"coordinates[{index}]").tobytes() for index, array in arrays)
        nothing = [None] * len(self._paths)
        given_masks = _checks.one_each("masks", nothing if masks is None else masks, len(nothing))
        own_masks: Iterable[_grid.NativeMask] = map(_grid.mask, given_masks)
        # A copy of the loader gets the grids, and needs the masks only to move patches within them.
        self._masks: Sequence[_grid.NativeMask] = nothing
        if random_positions:
            own_masks = self._masks = list(own_masks)
        self._start(map(_Entry, self._paths, self._scales, corners, self._columns, nothing, own_masks))
        self._warn()

    def _start(self, entries: Iterable[_Entry]) -> None:
        reader = self._settings.reader()
        self._loader = _native.Loader(reader, entries, self._form.native, self._options, self._training)
        self._latest: _native.Epoch | None = None
        # The epoch that `state_dict` speaks of. Until its first batch is asked for, `_current` stands for it.
        self._followed: _native.Epoch | None = None
        self._warnings_seen = 0
        self._token = object()

    def _warn(self) -> None:
        """Passes on the warnings that are new, in the name of the code that called the loader."""
        for slide, message in self._loader.warnings(self._warnings_seen):
            self._warnings_seen += 1
            if (slide, message) not in self._warnings:
                warning = self._warnings[slide, message] = SlideWarning(message, slide)
                warnings.warn(warning, stacklevel=3)

    @property
    def paths(self) -> tuple[str, ...]:
        """The slides' paths, and their addresses without login and query."""
        return self._names

    @property
    def coordinates(self) -> list[NDArray[np.int64]]:
        """A copy of every slide's patches, for all ranks together."""
        return [_checks.corner_array(self._loader.corners(slide)) for slide in range(len(self._paths))]

    @property
    def table(self) -> PatchTable | None:
        """The table that `batch.rows` indexes, if the loader was given one."""
        return self._table

    @property
    def classes(self) -> tuple[Label, ...]:
        """The classes, as they were given, or else sorted."""
        return self._classes or tuple(self._loader.classes())

    @property
    def labels(self) -> list[NDArray[np.int64]]:
        """The label of each of `coordinates`, as a batch gives it, or -1 where there is none."""
        return [self._label_array(self._loader.labels(slide)) for slide in range(len(self._paths))]

    def _label_array(self, raw: bytearray) -> NDArray[np.int64]:
        indexes = np.frombuffer(raw, np.int64)
        return indexes if self._label_values is None else self._label_values[indexes]

    @property
    def warnings(self) -> list[SlideWarning]:
        """What has been warned of so far: oddities of files, and slides that give no patch."""
        return list(self._warnings.values())

    @property
    def skipped(self) -> list[Skipped]:
        """What this rank has left out of the latest epoch so far."""
        if self._latest is not None:
            return [Skipped(**fields) for fields in self._latest.skipped()]
        reasons = enumerate(map(self._loader.left_out, range(len(self._paths))))
        return [Skipped(slide, None, reason, 0) for slide, reason in reasons if reason is not None]

    def skipped_coordinates(self, slide: int) -> NDArray[np.int64]:
        """The coordinates of every patch of one slide that `skipped` stands for."""
        index = _checks.whole("slide", slide, 0, len(self._paths) - 1)
        return _checks.corner_array(self._latest.skipped_corners(index) if self._latest else bytearray())

    @property
    def prefetch(self) -> int | None:
        """How many batches the latest epoch reads at once."""
        return self._latest.depth() if self._latest else self._options.prefetch

    @property
    def read_ahead(self) -> ReadAhead:
        """How far the latest epoch is ahead. If no batch is ever ready, the loader limits the loop."""
        return ReadAhead(*self._latest.read_ahead()) if self._latest else ReadAhead(0, 0)

    @property
    def epoch(self) -> int:
        """The number of the epoch that the next pass gives, or resumes."""
        return self._next.epoch

    def set_epoch(self, epoch: int) -> None:
        """Sets the number of the next epoch. Otherwise they count up from 0.

        A state that was loaded for that same epoch stays in force.
        """
        number = _checks.whole("epoch", epoch, 0, 2**63)
        self._go_to(self._next if number == self._next.epoch else _Start(number))

    def _go_to(self, start: _Start) -> None:
        self._next = self._current = start
        self._followed = None

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was given, as plain numbers and text."""
        followed = self._followed.state() if self._followed else None
        text = followed or self._current.state or self._loader.state(self._current.epoch, self._own_rank())
        return dict(json.loads(text))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass give the batches that were left. A state of other settings is refused."""
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be what state_dict gave, not {type(state).__name__}")
        text = json.dumps(dict(state), default=_checks.scalar)
        self._go_to(_Start(self._loader.check_state(text, self._own_rank()), text))

    def _own_rank(self) -> tuple[int, int]:
        return self._rank or _distributed()

    def __len__(self) -> int:
        """This rank's number of batches in a whole epoch, if none is skipped whole."""
        return self._loader.batches(self._own_rank())

    def __iter__(self) -> Generator[Batch, None, None]:
        if self._rank is None:
            _refuse_data_loader_workers()
        self._current, self._next = self._next, _Start(self._next.epoch + 1)
        self._latest = self._followed = None
        return self._batches(self._current, self._own_rank())

    def _batches(self, start: _Start, rank: tuple[int, int]) -> Generator[Batch, None, None]:
        for earlier in list(_running):
            if earlier.is_finished():
                _running.pop(earlier, None)
        if start.state is None:
            epoch = self._loader.epoch(self._settings.reader(), start.epoch, rank)
        else:
            epoch = self._loader.resume(self._settings.reader(), start.state, rank)
        self._latest = self._followed = epoch
        try:
            _running[epoch] = self._token
            while True:
                raw = epoch.next()
                self._warn()
                if raw is None:
                    return
                yield self._batch(raw)
        finally:
            epoch.stop()

    def _batch(self, raw: _native.RawBatch) -> Batch:
        memory, turns, dtype = raw.memory, raw.turns, self._form.dtype
        shape = self._form.shape(len(turns))
        return Batch(
            on_host(memory, shape, dtype)
            if isinstance(memory, _native.HostMemory)
            else DeviceArray(memory, self._settings.gpu or 0, shape, dtype),
            np.frombuffer(raw.slides, np.int64),
            _checks.corner_array(raw.corners),
            np.frombuffer(turns, np.uint8),
            raw.decoded_by,
            np.frombuffer(raw.rows, np.int64),
            None if raw.labels is None else self._label_array(raw.labels),
        )

    def close(self) -> None:
        """Ends the epochs that are under way, and waits until their files are closed."""
        _finish([epoch for epoch, token in list(_running.items()) if token is self._token])

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        entries = []
        for slide, (path, mpp, columns) in enumerate(
            zip(self._paths, self._scales, self._columns, strict=True)
        ):
            if self._table is None:
                columns = columns._replace(rows=self._loader.first_row(slide))
            corners = bytes(self._loader.corners(slide))
            entries.append(
                _Entry(path, mpp, corners, columns, self._loader.left_out(slide), self._masks[slide])
            )
        unshared = {"_token": None, "_latest": None, "_followed": None}
        return {**self.__dict__, **unshared, "_current": self._next, "_loader": entries}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._start(state["_loader"])
        # The loader that was pickled has warned of the slides that give no patch.
        self._warnings_seen = len(self._loader.warnings(0))

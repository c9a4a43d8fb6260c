"""Lets slides with the same settings share threads, and the GPU's pools."""

import os
from functools import lru_cache
from typing import NamedTuple

from . import _checks, _native
from ._device import Device, gpu_index
from ._storage import Storage


class Settings(NamedTuple):
    gpu: int | None
    route: str | None
    decoder: str | None
    threads: int
    policy: str | None
    batch_size: int | None
    tile_cache_bytes: int | None
    match_openslide: bool
    storage: Storage

    @classmethod
    def check(
        cls,
        device: Device,
        route: str | None,
        decoder: str | None,
        threads: int,
        policy: _checks.PathLike | None,
        batch_size: int | None,
        storage: Storage | None,
        tile_cache_bytes: int | None = None,
        match_openslide: bool = False,
    ) -> "Settings":
        if not isinstance(storage, Storage | None):
            raise TypeError(f"storage must be a slidegate.Storage, not a {type(storage).__name__}")
        return cls(
            gpu_index(device),
            route,
            decoder,
            _checks.whole("threads", threads, 0, 4096),
            None if policy is None else _checks.path(policy),
            None if batch_size is None else _checks.whole("batch_size", batch_size, 1),
            tile_cache_bytes,
            bool(match_openslide),
            storage or Storage(),
        )

    def filter(self, interpolation: str | None) -> str:
        """The filter that was asked for, or else the usual one, which for Pillow's `resize` is bicubic."""
        if interpolation is None:
            return "bicubic" if self.match_openslide else "bilinear"
        return interpolation

    def reader(self) -> _native.Reader:
        policy = None if self.policy is None else os.stat(self.policy)
        return _reader(self, policy and (policy.st_ino, policy.st_size, policy.st_ctime_ns))


@lru_cache(maxsize=8)
def _reader(settings: Settings, policy_version: object) -> _native.Reader:
    return _native.Reader(*settings[:-1], settings.storage._fields)


def set_max_open_files(files: int) -> None:
    """Sets how many slide files this process keeps open. Any number of slides can be open whatever it is.

    0 restores the default, which is a quarter of the process's limit on descriptors, and 4,096 at most.
    """
    _native.set_max_open_files(_checks.whole("files", files, 0))


os.register_at_fork(after_in_child=_reader.cache_clear)

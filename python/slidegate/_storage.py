"""Slides that are not in the file system: the settings for addresses, and file objects."""

import copy
import io
import os
import threading
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

from . import _checks, _native


class _Fields(NamedTuple):
    cloud: tuple[tuple[str, str], ...]
    instance_credentials: bool | None
    timeout: float | None
    disk_cache: str | None
    disk_cache_bytes: int | None


class Storage:
    """How slides at addresses are reached. What is left out is taken from the environment.

    `cloud` has a cloud's settings under the names of their environment variables, such as `aws_endpoint_url`
    and `aws_access_key_id`. With `instance_credentials`, the cloud's instance service is asked when there are
    no other credentials. A request is tried for `timeout` seconds. `disk_cache` is a folder that keeps up to
    `disk_cache_bytes` of what was fetched.
    """

    def __init__(
        self,
        cloud: Mapping[str, str | bool] | None = None,
        *,
        instance_credentials: bool | None = None,
        timeout: float | None = None,
        disk_cache: _checks.PathLike | None = None,
        disk_cache_bytes: int | None = None,
    ) -> None:
        if not isinstance(cloud, Mapping | None):
            raise TypeError(f"cloud must be a mapping of settings, not a {type(cloud).__name__}")
        for name, value in (cloud or {}).items():
            if not isinstance(value, str | bool):
                raise TypeError(f"the setting {name} must be a string, not a {type(value).__name__}")
        if timeout is not None and not 0 < timeout <= 1e9:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
        if disk_cache_bytes is not None:
            disk_cache_bytes = _checks.whole("disk_cache_bytes", disk_cache_bytes, 0, 2**63)
        self._fields = _Fields(
            tuple(sorted((name, str(value)) for name, value in (cloud or {}).items())),
            instance_credentials,
            timeout,
            None if disk_cache is None else _checks.path(os.path.expanduser(disk_cache)),
            disk_cache_bytes,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Storage) and self._fields == other._fields

    def __hash__(self) -> int:
        return hash(self._fields)

    def __repr__(self) -> str:
        shown = {**self._fields._asdict(), "cloud": {name: ... for name, _ in self._fields.cloud} or None}
        listed = ", ".join(f"{name}={value!r}" for name, value in shown.items() if value is not None)
        return f"Storage({listed})"


class FileObject:
    """Reads ranges of a caller's file object, for any thread."""

    def __init__(self, file: BinaryIO) -> None:
        if not all(hasattr(file, method) for method in ("read", "seek", "tell")):
            raise TypeError(f"a slide is a path, an address or an open file, not a {type(file).__name__}")
        if isinstance(file, io.TextIOBase):
            raise TypeError("the file must be open in binary mode, 'rb'")
        if hasattr(file, "seekable") and not file.seekable():
            raise ValueError("the file object must be seekable: copy the slide to a file")
        self._file, self._process, self._lock = file, os.getpid(), threading.Lock()
        file.seek(0, os.SEEK_END)
        self.size = file.tell()
        names = (getattr(file, attribute, None) for attribute in ("full_name", "name", "path"))
        name = next((name for name in names if isinstance(name, str)), f"<{type(file).__name__}>")
        self.name = _native.without_secrets(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return FileObject, (self._file,)

    def for_this_process(self) -> "FileObject":
        """A forked child shares its parent's position in a file, and its connections, so it gets a copy."""
        if self._process == os.getpid():
            return self
        try:
            return copy.deepcopy(self)
        except TypeError:
            raise _native.StorageError(
                f"{self.name}: this file object cannot be shared after fork: open the slide in the child, or "
                "by its path"
            ) from None

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            pieces = []
            while size > 0 and (piece := self._file.read(size)):
                pieces.append(piece)
                size -= len(piece)
        return b"".join(pieces)

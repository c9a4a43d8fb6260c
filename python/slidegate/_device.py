"""Devices, streams, and pixels in GPU memory."""

import math
import re
import sys
from types import SimpleNamespace
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.typing import NDArray

from . import _checks, _native

# DLPack's numbers for the kinds of memory.
CPU, CUDA = 1, 2
DEFAULT_STREAM = 0


class TorchDevice(Protocol):
    @property
    def type(self) -> str: ...


Device = str | int | TorchDevice | None


def gpu_index(device: Device) -> int | None:
    """The GPU that `device` names, or None for the host."""
    if device is None:
        return None
    if not isinstance(device, str) and hasattr(device, "__index__"):
        return _checks.whole("device", device, 0)
    found = re.fullmatch(r"cpu(?::0)?|(cuda)(?::([0-9]{1,9}))?", str(device))
    if found is None:
        raise ValueError(f"device must be 'cpu', 'cuda', 'cuda:N' or a GPU's index, not {device!r}")
    if found[1] is None:
        return None
    if found[2] is not None:
        return int(found[2])
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_device()) if torch and torch.cuda.is_initialized() else 0


def stream_handle(stream: object) -> int:
    """The `CUstream` of an integer, or of a stream of PyTorch, CuPy or any library with `__cuda_stream__`."""
    if hasattr(stream, "cuda_stream"):
        stream = stream.cuda_stream
    elif hasattr(stream, "ptr"):
        stream = stream.ptr
    elif hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    handle = _checks.whole("stream", stream, 0, sys.maxsize)
    # 1 and 2 are the legacy and the per-thread default stream. The second would mean another stream on each
    # of our threads, and the legacy one is ordered with all of those.
    if handle <= 2:
        return DEFAULT_STREAM
    if handle < 4096:
        raise ValueError(f"stream must be the handle of a CUDA stream, and {handle} is not an address")
    return handle


def lasts(stream: object, gpu: int) -> bool:
    """Whether a stream is known to last as long as the process: the default one, or one of PyTorch's own."""
    handle = stream_handle(stream)
    if handle == DEFAULT_STREAM:
        return True
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()):
        return False
    known = stream if isinstance(stream, torch.cuda.Stream) else torch.cuda.current_stream(gpu)
    # PyTorch numbers its own streams, and identifies another library's by its handle.
    return bool(known.cuda_stream == handle != known.stream_id)


def on_host(memory: _native.HostMemory, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    interface = {"version": 3, "shape": shape, "typestr": dtype.str, "data": (memory.address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, memory=memory))


class DeviceArray:
    """Patches in GPU memory. `torch.from_dlpack` and `cupy.from_dlpack` take them without a copy.

    The memory is reused once this object and every tensor made from it are gone, and the work that their
    streams held by then has finished.
    """

    __slots__ = ("__weakref__", "_dtype", "_gpu", "_memory", "_shape")

    def __init__(
        self, memory: _native.DeviceMemory, gpu: int, shape: tuple[int, int, int, int], dtype: np.dtype[Any]
    ) -> None:
        self._memory, self._gpu, self._shape, self._dtype = memory, gpu, shape, dtype

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def device(self) -> str:
        return f"cuda:{self._gpu}"

    def __len__(self) -> int:
        return self._shape[0]

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self._shape}, dtype={self._dtype}, device={self.device!r})"

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        memory = self._memory.download(math.prod(self._shape) * self._dtype.itemsize)
        return on_host(memory, self._shape, self._dtype)

    def record_stream(self, stream: object) -> None:
        """Makes one more stream wait for the pixels, and keeps their memory until its work is done."""
        if lasts(stream, self._gpu):
            self._memory.hand_to(stream_handle(stream))
        else:
            self._memory.hand_to_transient(stream_handle(stream))

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self._gpu

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        place = (CUDA, self._gpu) if dl_device is None else tuple(dl_device)
        if place == (CPU, 0) and copy is not False:
            options: dict[str, Any] = {"max_version": max_version} if max_version else {}
            return self.numpy().__dlpack__(**options)
        if copy or place != (CUDA, self._gpu):
            raise BufferError(f"the patches are on {self.device}, and can be copied only to the host")
        if stream == -1:
            self._memory.expose()
        else:
            self.record_stream(DEFAULT_STREAM if stream is None else stream)
        versioned = max_version is not None and max_version[0] >= 1
        return self._memory.capsule(self._gpu, self._shape, self._dtype.itemsize == 2, versioned)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # Some consumers ignore the `stream` entry, and none says which stream it will use.
        self._memory.expose()
        data = (self._memory.address if len(self) else 0, False)
        return {"version": 3, "shape": self._shape, "typestr": self._dtype.str, "data": data, "strides": None}

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("the patches are on the GPU: call numpy() to copy them to the host")

    def __reduce__(self) -> NoReturn:
        raise TypeError("patches on the GPU cannot be pickled: call numpy() to copy them to the host")

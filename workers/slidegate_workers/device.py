"""The few CUDA driver calls that keep a peer's device output, and fetch it after the clock stops."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

import numpy as np

from .protocol import Unavailable
from .reader import Pixels


class DeviceBuffer:
    """Device memory in the first GPU's primary context, which libraries built on the CUDA runtime share."""

    def __init__(self) -> None:
        self._address = 0
        self._capacity = 0
        self._connect()

    def _connect(self) -> None:
        try:
            self._driver = ctypes.CDLL("libcuda.so.1")
            device, context = c_int(), c_void_p()
            self._call("cuInit", 0)
            self._call("cuDeviceGet", byref(device), 0)
            self._call("cuDevicePrimaryCtxRetain", byref(context), device)
            self._call("cuCtxPushCurrent_v2", context)
        except (OSError, RuntimeError) as error:
            raise Unavailable(f"no usable CUDA driver: {error}") from error

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._driver, name)(*arguments):
            text = c_char_p()
            self._driver.cuGetErrorName(status, byref(text))
            raise RuntimeError(f"{name} failed: {(text.value or b'unknown error').decode()} ({status})")

    def clear(self, size: int) -> None:
        """Makes room for `size` bytes, and zeroes them."""
        if size > self._capacity:
            if self._capacity:
                self._capacity = 0
                self._call("cuMemFree_v2", c_uint64(self._address))
            address = c_uint64()
            self._call("cuMemAlloc_v2", byref(address), c_size_t(size))
            self._address, self._capacity = address.value, size
        if size:
            self._call("cuMemsetD8_v2", c_uint64(self._address), ctypes.c_ubyte(0), c_size_t(size))
        self.wait()

    def copy_in(self, offset: int, source: int, size: int) -> None:
        """Copies from device memory that may be freed as soon as this returns."""
        if offset + size > self._capacity:
            raise RuntimeError("the reader returned more pixels than were asked for")
        self._call("cuMemcpyDtoD_v2", c_uint64(self._address + offset), c_uint64(source), c_size_t(size))
        self._call("cuStreamSynchronize", c_void_p(None))

    def wait(self) -> None:
        """Waits for all work on the device."""
        self._call("cuCtxSynchronize")

    def download(self, size: int) -> Pixels:
        host = np.empty(size, np.uint8)
        if size:
            self._call("cuMemcpyDtoH_v2", c_void_p(host.ctypes.data), c_uint64(self._address), c_size_t(size))
        return host

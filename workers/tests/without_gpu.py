"""Runs the cucim-gpu worker on the real cuslide2 plugin, with host memory standing in for the device's."""

import ctypes
import os
import sys
from types import SimpleNamespace

import slidegate_workers
from slidegate_workers import device

allocations = []


def call(_self, name, *arguments):
    values = [getattr(argument, "value", None) for argument in arguments]
    if name == "cuMemAlloc_v2":
        allocations.append(ctypes.create_string_buffer(values[1]))
        arguments[0]._obj.value = ctypes.addressof(allocations[-1])
    elif name == "cuMemsetD8_v2":
        ctypes.memset(*values)
    elif name.startswith("cuMemcpy"):
        ctypes.memmove(*values)


def connect(_self):
    """Stands in for loading the driver, by when the worker has imported cuCIM in its own way."""
    reader = sys.modules["slidegate_workers.cucim_reader"].CucimReader
    host_batches = reader.batches

    def batches(self, run, batch, _device, workers):
        os.write(1, b"Chatter, such as libraries print.\n")
        for image in host_batches(self, run, batch, "cpu", workers):
            yield SimpleNamespace(__cuda_array_interface__=image.__array_interface__)

    reader.batches = batches


device.DeviceBuffer._connect = connect
device.DeviceBuffer._call = call
slidegate_workers.main()

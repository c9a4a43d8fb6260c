"""Runs the cucim-gpu worker on the real cuslide2 plugin, with host memory standing in for the device's."""

import os
import sys
from types import SimpleNamespace

import slidegate_workers
from host_memory import use_host_memory


def connect(_self):
    """Stands in for loading the driver, by when the worker has imported cuCIM in its own way."""
    reader = sys.modules["slidegate_workers.cucim_reader"].CucimReader
    host_batches = reader.batches

    def batches(self, run, batch, _device, workers):
        os.write(1, b"Chatter, such as libraries print.\n")
        for image in host_batches(self, run, batch, "cpu", workers):
            yield SimpleNamespace(__cuda_array_interface__=image.__array_interface__)

    reader.batches = batches


use_host_memory(connect)
slidegate_workers.main()

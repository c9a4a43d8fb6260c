"""A tiny model. Importing it plants a fault in one contender of the process that it is imported in."""

import os
from multiprocessing import forkserver
from pathlib import Path

import torch

from slidegate_workers import feeds

FAULT = os.environ["PLANTED_FAULT"]
feeding = None

if FAULT == "server":
    Path("fatal.py").write_text("raise SystemExit('no room for a context')")
    forkserver.set_forkserver_preload(["fatal"])
    forkserver._forkserver._stop()


def planted(batches_of):
    def wrapped(self, work):
        global feeding
        feeding = getattr(self, "route", None)
        if feeding == "openslide" and FAULT == "crash" and work.augment:
            os._exit(7)
        if feeding == "openslide" and FAULT == "inputs":
            work = feeds.Round(**{**vars(work), "regions": [r._replace(x=r.x ^ 1) for r in work.regions]})
        return batches_of(self, work)

    return wrapped


for kind in feeds.Feed.__subclasses__():
    kind.batches_of = planted(kind.batches_of)


class Tiny(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = torch.nn.Conv2d(3, 4, 32, stride=32)

    def forward(self, batch):
        # What a buffer that is overwritten for a moment does: the inputs look right afterwards.
        if feeding == "openslide" and FAULT == "outputs":
            batch = batch.roll(1, 0)
        return self.patches(batch)


def constant(batch):
    return torch.ones(len(batch), 2)

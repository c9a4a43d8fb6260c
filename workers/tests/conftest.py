"""Starts workers as the harness does. ci/test installs the readers and puts them on PYTHONPATH."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

TESTS = Path(__file__).parent
LIBRARIES = Path(tifffile.__file__).parents[2]


class Client:
    def __init__(self, name, pixels, module):
        self.pixels = pixels
        modules = [str(TESTS.parent), str(TESTS), os.environ.get("PYTHONPATH", "")]
        self.process = subprocess.Popen(
            [sys.executable, "-m", module, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join(modules),
                "LD_LIBRARY_PATH": os.pathsep.join(
                    str(LIBRARIES / "nvimgcodec/nvidia" / folder) for folder in ("nvimgcodec", "nvtiff/lib")
                ),
            },
        )

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def ask(self, op, **fields):
        return self.send(json.dumps({"op": op, **fields}))

    def open(self, slide, cache=0, threads=2):
        return self.ask("open", slide=str(slide), threads=threads, tile_cache_bytes=cache)

    def ask_read(self, regions, workload="decode", batch=4, setting=None, unchecked=()):
        regions, unchecked = (
            [dict(zip(("level", "x", "y", "width", "height"), r, strict=True)) for r in listed]
            for listed in (regions, unchecked)
        )
        size = sum(3 * r["width"] * r["height"] for r in regions)
        self.pixels.write_bytes(b"\x07" * (size + 1))
        fields = {"workload": workload, "batch": batch, "setting": setting, "unchecked": unchecked}
        answer = self.ask("read", pixels=str(self.pixels), regions=regions, **fields)
        assert self.pixels.read_bytes()[size:] == b"\x07", "the file was truncated or overrun"
        return answer

    def read(self, regions, **options):
        """All the regions' bytes."""
        answer = self.ask_read(regions, **options)
        assert answer.get("wall_s", 0) > 0 and answer["cpu_s"] >= 0, answer
        return np.fromfile(self.pixels, np.uint8)[:-1]

    def associated(self, name):
        self.pixels.write_bytes(b"")
        answer = self.ask("associated", name=name, pixels=str(self.pixels))
        assert "error" not in answer, answer
        return np.fromfile(self.pixels, np.uint8).reshape(answer["height"], answer["width"], 3)


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    """Gives the named worker, started once for a file of tests."""
    clients = {}

    def get(name, module="slidegate_workers"):
        if name.startswith("cucim") and sys.version_info < (3, 11):
            pytest.skip("cuCIM needs Python 3.11")
        if (name, module) not in clients:
            clients[name, module] = Client(name, tmp_path_factory.mktemp(name) / "pixels", module)
        return clients[name, module]

    yield get
    for client in clients.values():
        rest, _ = client.process.communicate(timeout=60)
        assert (rest, client.process.returncode) == ("", 0)

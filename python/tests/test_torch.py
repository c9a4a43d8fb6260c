"""PyTorch's workers and ranks, and the examples. A GPU is used if there is one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import slidegate
from made_slides import scatter

EXAMPLES = Path(__file__).parents[2] / "examples"
TWO_RANKS = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TWO_RANKS += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def run(*arguments, **environment):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", **environment}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Patches:
    def __init__(self, slide):
        self.slide = slide

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return self.slide.read_patches(scatter(6)[index : index + 1], 16)[0]


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
def test_a_loader_does_not_repeat_its_patches_in_each_worker_of_a_data_loader(torch, made):
    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (batch.coordinates for batch in slidegate.Loader([made.path], 256, batch_size=4))

    assert len(torch.cat(list(torch.utils.data.DataLoader(Batches(), None, num_workers=1)))) == 4
    with pytest.raises(RuntimeError, match="2 workers would yield the same patches"):
        list(torch.utils.data.DataLoader(Batches(), None, num_workers=2))


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_dataloader_workers_read_a_slide_that_is_in_use(torch, slide, made, start):
    slide.read_patches(scatter(9), 64)
    loader = torch.utils.data.DataLoader(Patches(slide), 2, num_workers=2, multiprocessing_context=start)
    assert_array_equal(torch.cat(list(loader)), made.patches(scatter(6), 16))


def test_a_tensor_on_the_host_can_be_out(torch, slide, made):
    out = torch.zeros(3, 16, 16, 3, dtype=torch.uint8)
    assert slide.read_patches(scatter(3), 16, out=out, device=torch.device("cpu")) is out
    assert_array_equal(out, made.patches(scatter(3), 16))
    tensor = torch.zeros(3, 3, 8, 8, dtype=torch.float16)
    for bad, words in (
        (tensor.bfloat16(), "dtype float16"),
        (tensor.clone().requires_grad_(), "gradient"),
        (tensor.to(memory_format=torch.channels_last), "contiguous"),
    ):
        with pytest.raises(ValueError, match=words):
            slide.read_patches(scatter(3), 16, out=bad, transform=slidegate.Transform(8))


RANK = """
import json, os, sys, torch, slidegate
folder, *paths = sys.argv[1:]
device = "cuda:0" if torch.cuda.is_available() else "cpu"
loader = slidegate.Loader(paths, 100, batch_size=3, shuffle=True, device=device, min_tissue=0)
torch.distributed.init_process_group("gloo")
rank = int(os.environ.pop("RANK"))
seen = []
for batch in loader:
    # A rank with fewer batches than the other would leave it waiting here.
    torch.distributed.barrier()
    sums = torch.from_dlpack(batch.pixels).sum((1, 2, 3)).tolist()
    seen += zip(batch.slides.tolist(), batch.coordinates.tolist(), sums)
with open(f"{folder}/{rank}.json", "w") as file:
    json.dump(seen, file)
torch.distributed.destroy_process_group()
"""


def test_two_ranks_under_torchrun_cover_every_patch_exactly_once(torch, many, tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    run(*TWO_RANKS, tmp_path / "rank.py", tmp_path, *(made.path for made in many))
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    grid = [[x, y] for x in range(0, 600, 100) for y in range(0, 500, 100)]
    right = [[n, corner, made.patches([corner], 100).sum()] for n, made in enumerate(many) for corner in grid]
    assert len(first) == len(second) and sorted(first + second) == right


def test_the_training_example_runs(torch, many, tmp_path):
    pytest.importorskip("timm", reason="timm is not installed")
    if not EXAMPLES.exists():
        pytest.skip("the examples are not here")
    for index, made in enumerate(many[:2]):
        (tmp_path / f"slides/{index}").mkdir(parents=True)
        shutil.copy(made.path, tmp_path / f"slides/{index}")
    train = [
        EXAMPLES / "train.py",
        tmp_path / "slides",
        "--batch-size=4",
        "--checkpoint",
        tmp_path / "saved.pt",
    ]
    # The second run goes on from the first one's checkpoint.
    for epoch in range(2):
        (line,) = run(*train, f"--epochs={epoch + 1}").splitlines()
        assert line.startswith(f"epoch {epoch}:") and line.endswith("over 2 batches")
        assert np.isfinite(float(line.split()[3]))

"""Writes an embedding for each patch of tissue, for every slide in a folder.

    python examples/embed.py slides/ embeddings/
    torchrun --nproc-per-node 8 examples/embed.py slides/ embeddings/

It needs PyTorch and timm. Each rank writes NAME.RANK.npz for the slides that it has a part of.
"""

import argparse
import os
from itertools import groupby
from pathlib import Path

import numpy as np
import timm
import torch

import slidegate

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("slides", type=Path, help="a folder of slide files and DICOM folders")
parser.add_argument("out", type=Path)
parser.add_argument("--model", default="resnet50", help="a timm name")
parser.add_argument("--pretrained", action="store_true", help="download its weights; the default is random")
parser.add_argument("--mpp", type=float, default=0.5)
arguments = parser.parse_args()

on_gpu = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if on_gpu else torch.device("cpu")
dtype = torch.float16 if on_gpu else torch.float32
torch.manual_seed(0)
model = timm.create_model(arguments.model, pretrained=arguments.pretrained, num_classes=0)
model.to(device, dtype).eval()

paths = sorted(arguments.slides.iterdir())
loader = slidegate.Loader(
    paths,
    224,
    mpp=arguments.mpp,
    batch_size=128,
    transform=slidegate.Transform(224),
    device=device,
    on_error="skip",
)


def embed(batch: slidegate.Batch) -> torch.Tensor:
    with torch.inference_mode():
        return model(torch.from_dlpack(batch.pixels).to(dtype)).cpu()


# Without shuffling, the patches of a slide come one after another.
rows = (
    row for batch in loader for row in zip(batch.slides, batch.coordinates, embed(batch).numpy(), strict=True)
)
arguments.out.mkdir(parents=True, exist_ok=True)
for slide, patches in groupby(rows, key=lambda row: row[0]):
    _, coordinates, features = zip(*patches, strict=True)
    file = arguments.out / f"{paths[slide].name}.{os.environ.get('RANK', 0)}.npz"
    np.savez(file, coordinates=coordinates, features=features)
    print(f"{file}: {len(features)} patches")
for skipped in loader.skipped:
    print(f"skipped: {skipped.reason}")

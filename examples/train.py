"""Trains a ResNet-18 to tell the class of a patch's slide. Each folder in SLIDES is a class.

    python examples/train.py slides/
    torchrun --nproc-per-node 8 examples/train.py slides/

It needs PyTorch and timm.
"""

import argparse
import os
from pathlib import Path

import timm
import torch

import slidegate

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("slides", type=Path)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--batch-size", type=int, default=128)
arguments = parser.parse_args()

on_gpu = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if on_gpu else torch.device("cpu")
paths = sorted(arguments.slides.glob("*/*"))
classes = sorted({path.parent for path in paths})
if not paths:
    parser.error(f"{arguments.slides} has no folders with slides in them")
labels = torch.tensor([classes.index(path.parent) for path in paths])

model: torch.nn.Module = timm.create_model("resnet18", num_classes=len(classes)).to(device)
if "RANK" in os.environ:
    torch.distributed.init_process_group("nccl" if on_gpu else "gloo", device_id=device if on_gpu else None)
    model = torch.nn.parallel.DistributedDataParallel(model)
optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3)

# Every rank gets patches of its own, in the same number of batches, and each epoch is shuffled anew.
loader = slidegate.Loader(
    paths,
    256,
    batch_size=arguments.batch_size,
    transform=slidegate.Transform(224),
    augment=True,
    shuffle=True,
    device=device,
)
for epoch in range(arguments.epochs):
    total = torch.zeros((), device=device)
    for batch in loader:
        pixels = torch.from_dlpack(batch.pixels)
        truth = labels[batch.slides].to(device, non_blocking=True)
        with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu):
            loss = torch.nn.functional.cross_entropy(model(pixels if on_gpu else pixels.float()), truth)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        total += loss.detach()
    print(f"epoch {epoch}: loss {total.item() / max(len(loader), 1):.4f} over {len(loader)} batches")

if "RANK" in os.environ:
    torch.distributed.destroy_process_group()

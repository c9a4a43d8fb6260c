"""Trains a ResNet-18 to tell a patch's class, and goes on from its checkpoint when it is run again.

    python examples/train.py slides/         # each folder in it is a class
    python examples/train.py patches.csv     # with the columns slide, x, y and label
    torchrun --nproc-per-node 8 examples/train.py slides/

It needs PyTorch and timm.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import timm
import torch

import slidegate

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path, help="a folder of folders of slides, or a table of patches")
parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--batch-size", type=int, default=128)
parser.add_argument("--max-per-slide", type=int, default=2000, help="patches in an epoch")
parser.add_argument("--save-every", type=int, default=500, help="batches")
arguments = parser.parse_args()

on_gpu = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if on_gpu else torch.device("cpu")
if "RANK" in os.environ:
    torch.distributed.init_process_group("nccl" if on_gpu else "gloo", device_id=device if on_gpu else None)

data: Any
if arguments.data.is_dir():
    data = sorted(arguments.data.glob("*/*"))
    if not data:
        parser.error(f"{arguments.data} has no folders with slides in them")
    labels: Any = [path.parent.name for path in data]
    classes = sorted(set(labels))
else:
    data = slidegate.PatchTable(arguments.data)
    labels, classes = "label", sorted(set(data["label"]))

# Every rank gets patches of its own, in the same number of batches, with the classes in equal shares.
loader = slidegate.Loader(
    data,
    256,
    batch_size=arguments.batch_size,
    labels=labels,
    classes=classes,
    balance="class",
    max_per_slide=arguments.max_per_slide,
    random_positions=arguments.data.is_dir(),
    augment=True,
    jitter=slidegate.Jitter(stain=0.2, stain_shift=0.05, brightness=0.1),
    transform=slidegate.Transform(224),
    device=device,
)
network = timm.create_model("resnet18", num_classes=len(classes)).to(device)
optimiser = torch.optim.AdamW(network.parameters(), lr=1e-3)
parts: dict[str, Any] = {"network": network, "optimiser": optimiser, "loader": loader}
if arguments.checkpoint.exists():
    for name, state in torch.load(arguments.checkpoint, map_location="cpu").items():
        parts[name].load_state_dict(state)
model = torch.nn.parallel.DistributedDataParallel(network) if "RANK" in os.environ else network


def save() -> None:
    """One rank saves for all. A job that is killed meanwhile leaves the last checkpoint whole."""
    if os.environ.get("RANK", "0") == "0":
        unfinished = Path(f"{arguments.checkpoint}.part")
        torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
        unfinished.replace(arguments.checkpoint)


for epoch in range(loader.epoch, arguments.epochs):
    total, steps = torch.zeros((), device=device), 0
    for steps, batch in enumerate(loader, 1):
        pixels = torch.from_dlpack(batch.pixels)
        truth = torch.from_numpy(batch.labels).to(device, non_blocking=True)
        with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu):
            loss = torch.nn.functional.cross_entropy(model(pixels if on_gpu else pixels.float()), truth)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        total += loss.detach()
        if steps % arguments.save_every == 0:
            save()
    save()
    print(f"epoch {epoch}: loss {total.item() / max(steps, 1):.4f} over {steps} batches")

if "RANK" in os.environ:
    torch.distributed.destroy_process_group()

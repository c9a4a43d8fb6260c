"""Loads the model that `--model` names: from timm, from Hugging Face, or from the user's own code."""

import importlib
import inspect
import json
import os
import re
import runpy
import sys
from pathlib import Path
from typing import Any

import torch

from .. import Transform
from ._model import Network
from ._settings import Refusal

# Pillow's numbers for its filters.
_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


def _square(size: Any) -> int:
    return int(size if isinstance(size, int) else size[0])


def _from_steps(preprocess: Any, patch_size: int) -> Transform | None:
    """What torchvision's usual steps amount to. `Model` finds out whether there is more to them."""
    steps = {type(step).__name__: step for step in getattr(preprocess, "transforms", ())}
    usual = {"Resize", "CenterCrop", "ToTensor", "MaybeToTensor", "ToImage", "ToDtype", "Normalize"}
    if "Normalize" not in steps or not steps.keys() <= usual:
        return None
    resize = _square(steps["Resize"].size) if "Resize" in steps else patch_size
    size = _square(steps["CenterCrop"].size) if "CenterCrop" in steps else resize
    chosen = steps["Resize"].interpolation if "Resize" in steps else 2
    interpolation = _FILTERS.get(chosen, str(getattr(chosen, "value", chosen)))
    if size > resize or interpolation not in _FILTERS.values():
        return None
    mean, std = (
        torch.as_tensor(one).expand(3).tolist() for one in (steps["Normalize"].mean, steps["Normalize"].std)
    )
    return Transform(size, mean=mean, std=std, resize=resize, interpolation=interpolation)


def _from_processor(processor: Any, patch_size: int) -> Transform | None:
    """The same for the usual settings of a Hugging Face image processor."""
    config = processor.to_dict()
    if not (config.get("do_normalize") and config.get("resample") in _FILTERS):
        return None
    sides = config.get("size") if config.get("do_resize") else None
    size = resize = (sides or {}).get("shortest_edge") or (sides or {}).get("height") or patch_size
    if config.get("do_center_crop"):
        size = config["crop_size"]["height"]
    # ConvNeXt's processor, which ResNet shares, states the size after the crop.
    elif config.get("crop_pct") and size < 384:
        resize = int(size / config["crop_pct"])
    if size > resize:
        return None
    mean, std = (torch.as_tensor(config[name]).expand(3).tolist() for name in ("image_mean", "image_std"))
    return Transform(size, mean=mean, std=std, resize=resize, interpolation=_FILTERS[config["resample"]])


def from_timm(module: torch.nn.Module, patch_size: int) -> Network:
    import timm

    preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    return Network(module, module, preprocess, _from_steps(preprocess, patch_size))


def _timm(name: str, patch_size: int) -> Network:
    import timm

    return from_timm(timm.create_model(name, pretrained=True, num_classes=0), patch_size)


def _transformers(name: str, patch_size: int) -> Network:
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    module, report = transformers.AutoModel.from_pretrained(
        name, output_loading_info=True, trust_remote_code=False
    )
    has_class_token = any(key.endswith("cls_token") for key, _ in module.named_parameters())
    # Most checkpoints of a ViT have no weights for its pooler, so the library makes random ones.
    if has_class_token and getattr(module, "pooler", None) is not None:
        module.pooler = None
    if missing := sorted(set(report["missing_keys"]) & set(module.state_dict())):
        raise Refusal(f"{name} has no weights for {missing[0]}, which would be random")

    def forward(pixels: torch.Tensor) -> Any:
        if hasattr(module, "get_image_features"):
            output = module.get_image_features(pixel_values=pixels)
            return getattr(output, "pooler_output", output)
        output = module(pixel_values=pixels)
        if has_class_token:
            return output.last_hidden_state[:, 0]
        pooled = getattr(output, "pooler_output", None)
        return output if pooled is None else pooled.flatten(1)

    def preprocess(picture: Any) -> torch.Tensor:
        return processor(images=picture, return_tensors="pt")["pixel_values"][0]

    return Network(forward, module, preprocess, _from_processor(processor, patch_size))


def _takes_no_arguments(function: Any) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return all(one.default is not one.empty or one.kind is one.VAR_KEYWORD for one in parameters)


def _users(source: str, attribute: str, patch_size: int) -> Network:
    if source.endswith(".py"):
        if not os.path.isfile(source):
            raise Refusal(f"--model names the file {source}, and there is none")
        # As for a script, its neighbours can be imported.
        sys.path.insert(0, os.path.dirname(os.path.abspath(source)))
        names = runpy.run_path(source)
    else:
        try:
            names = vars(importlib.import_module(source))
        except ModuleNotFoundError as error:
            raise Refusal(f"--model names the module {source}, which cannot be imported: {error}") from None
    if not callable(found := names.get(attribute)):
        raise Refusal(f"{source} has no model or function called {attribute}")
    if not isinstance(found, torch.nn.Module) and _takes_no_arguments(found):
        found = found()
    forward, preprocess = (
        found if isinstance(found, tuple) and len(found) == 2 else (found, Transform(patch_size))
    )
    if not callable(forward) or not (callable(preprocess) or isinstance(preprocess, Transform)):
        raise Refusal(f"{attribute} must give a model, or a model and its preprocessing")
    module = forward if isinstance(forward, torch.nn.Module) else None
    if isinstance(preprocess, Transform):
        return Network(forward, module, None, preprocess)
    return Network(forward, module, preprocess, _from_steps(preprocess, patch_size))


def _published(name: str, patch_size: int) -> Network:
    if os.path.isdir(name):
        config, for_timm = Path(name, "config.json"), f"local-dir:{name}"
    elif "/" in name and ":" not in name:
        import huggingface_hub

        config, for_timm = Path(huggingface_hub.hf_hub_download(name, "config.json")), f"hf-hub:{name}"
    else:
        return _timm(name, patch_size)
    # Transformers calls this key "architectures".
    if "architecture" in json.loads(config.read_bytes()):
        return _timm(for_timm, patch_size)
    return _transformers(name, patch_size)


def load(name: str, patch_size: int) -> Network:
    """A published model has its pretrained weights, or is refused."""
    own = re.fullmatch(r"(.+\.py|[\w.]+):(\w+)", name)
    if own:
        return _users(own[1], own[2], patch_size)
    try:
        return _published(name, patch_size)
    except (Refusal, ModuleNotFoundError):
        raise
    # The libraries have no common class for a name that is unknown, gated or out of reach.
    except Exception as error:
        raise Refusal(f"cannot load the model {name}: {' '.join(str(error).split())}") from error


def choose_device(name: str | None, local_rank: int) -> torch.device:
    """The device also becomes PyTorch's current one, so that a model of the user's finds it as "cuda"."""
    gpus = torch.cuda.device_count()
    if name == "cpu" or (name is None and not torch.cuda.is_available()):
        return torch.device("cpu")
    found = re.fullmatch(r"cuda(?::([0-9]+))?", name or "cuda")
    if found is None:
        raise Refusal(f"--device must be cpu, cuda or cuda:N, not {name!r}")
    index = int(found[1]) if found[1] else local_rank % max(gpus, 1)
    if index >= gpus:
        raise Refusal(f"there is no GPU {index}: PyTorch finds {gpus}")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)

"""Loads a model whose weights do not all fit: some layers are kept, and the others stay in the checkpoint's files."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import GenerationConfig, PreTrainedModel

from anchorprobe.engine.model.offloaded import Offloaded, Unread
from anchorprobe.engine.model.sites import decoder_layers
from anchorprobe.runtime.room import Room


def room_of(model: nn.Module) -> Room | None:
    """The memory that an offloaded model was loaded for. None for any other."""
    return vars(model).get("_room")


def from_mapped_files(kind: Any, folder: Path, config: Any, **options: Any) -> tuple[PreTrainedModel, dict[str, Any]]:
    """What `kind.from_pretrained` returns with its loading info, but with every tensor still `Unread`.

    transformers still renames, converts and ties the weights, and makes the buffers in the model's dtype.
    """
    index = folder / "model.safetensors.index.json"
    single = (folder / "model.safetensors").exists() or not index.exists()  # which transformers prefers too
    names = ["model.safetensors"] if single else sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    tensors = {key: Unread.of(mapped) for name in names for key, mapped in load_file(folder / name).items()}
    with torch.device("meta"):
        empty = kind.from_config(config, attn_implementation="eager")
    has_settings = (folder / "generation_config.json").exists()
    settings = GenerationConfig.from_pretrained(folder) if has_settings else empty.generation_config
    model, report = type(empty).from_pretrained(
        None, config=empty.config, state_dict=tensors, generation_config=settings, **options
    )
    model.name_or_path = model.config.name_or_path = str(folder)
    return model, report


def distribute(model: PreTrainedModel, devices: Sequence[str], room: Room) -> None:
    """Give each of the devices an equal run of the layers, and keep as many of them as `room` allows.

    The first layers are kept, since every pass runs them, and then the LM head. Vectors and buffers are all kept.
    """
    devices = list(map(_numbered, devices))
    layers, head = decoder_layers(model), model.get_output_embeddings()
    homes = [devices[number * len(devices) // len(layers)] for number in range(len(layers))]
    free = dict.fromkeys(devices, room.device_gb * 1e9 / len(devices))
    free_on_host, placed = room.host_gb * 1e9, dict[int, tuple[Tensor, Tensor]]()
    for part, device in [*zip(layers, homes, strict=True), (head, devices[0]), (model, devices[0])]:
        matrices = [one for one in part.parameters() if isinstance(one, Unread) and one.ndim > 1]
        size = sum(one.nbytes for one in matrices)
        where: Callable[[Any, str], Tensor] = partial(_offloaded, copied=False)
        if part is not model and device != "cpu" and size <= free[device]:
            free[device], where = free[device] - size, _resident
        elif part is not model and free_on_host and (size := _stored_bytes(matrices)) <= free_on_host:
            free_on_host, where = free_on_host - size, partial(_offloaded, copied=True)
        else:
            free_on_host = 0
        for module in part.modules():
            for name, old in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
                if id(old) not in placed:  # tied weights stay one
                    is_weight = isinstance(old, nn.Parameter)
                    new = (where if is_weight and isinstance(old, Unread) and old.ndim > 1 else _resident)(old, device)
                    new = nn.Parameter(new, requires_grad=False) if is_weight else new
                    placed[id(old)] = placed[id(new)] = old, new
                setattr(module, name, placed[id(old)][1])
        if device != devices[0]:
            add_hook_to_module(part, AlignDevicesHook(device, io_same_device=True, skip_keys=_caches(model)))
    vars(model)["_room"] = room


def bring_in(weight: nn.Parameter) -> None:
    """Make a weight resident in every module that has it, so that it can be changed."""
    if isinstance(weight, Offloaded):
        torch.utils.swap_tensors(weight, nn.Parameter(weight.bring(), requires_grad=False))


def _numbered(device: str) -> str:
    """As a tensor on it would name it, which is cuda:0 for cuda."""
    return str(torch.empty(0, device=device).device)


def _resident(tensor: Tensor, device: str) -> Tensor:
    return (tensor.bring() if isinstance(tensor, Unread) else tensor.detach()).to(device)


def _offloaded(tensor: Unread, device: str, copied: bool) -> Tensor:
    if not copied:
        return Offloaded(tensor.stored, tensor, device)
    values = tensor.stored().clone()
    return Offloaded(lambda: values, tensor, device)


def _stored_bytes(weights: list[Any]) -> int:
    return sum(weight.stored().nbytes for weight in weights)


def _caches(model: PreTrainedModel) -> Any:
    """The arguments of a layer that stay where they are, as they do when transformers spreads a model."""
    return getattr(model, "_skip_keys_device_placement", None)

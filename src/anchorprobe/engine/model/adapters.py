"""Merges a PEFT adapter, such as a LoRA, into its base model, which then runs like any other."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import PeftConfig, PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from safetensors import SafetensorError, safe_open
from torch import nn
from transformers import PreTrainedModel

from anchorprobe.engine.model.offload import bring_in
from anchorprobe.engine.model.offloaded import Offloaded
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.device_memory import is_out_of_memory
from anchorprobe.runtime.precision import full_float32

Shapes = dict[str, list[int]]  # of the adapter's tensors, by their names in the base model
# The names under which PEFT saves a layer's whole matrix, depending on how it has wrapped that layer.
_WHOLE = ("weight", "base_layer.weight", "token_adapter.base_layer.weight")


def merge_adapter(model: PreTrainedModel, folder: Path) -> PreTrainedModel:
    """Return `model` with the adapter in `folder` added to its weights, and with the adapter's vocabulary.

    The result gives the logits that PEFT gives with the adapter unmerged. `model` is changed in place.
    """
    weights = folder / "adapter_model.safetensors"
    if not weights.exists():
        raise AnchorprobeError(f"{folder} lacks {weights.name}, and pickled weights are never loaded. Save it again.")
    try:
        config = PeftConfig.from_pretrained(str(folder))
        if config.is_prompt_learning:
            raise AnchorprobeError(
                f"The adapter in {folder} adds virtual tokens. Use one that can be merged, as LoRA can."
            )
        with safe_open(weights, "pt") as file:
            names = file.keys()
            shapes = {name.removeprefix("base_model.model."): file.get_slice(name).get_shape() for name in names}
        with _keeping_random_state(model), full_float32():
            _bring_in_replaced(model, shapes)
            _fit_vocabulary(model, config, shapes, folder)
            return _merge(model, config, folder)
    except (ValueError, TypeError, KeyError, IndexError, RuntimeError, SafetensorError) as error:
        if is_out_of_memory(error):
            raise
        raise AnchorprobeError(
            f"The adapter in {folder} does not fit {type(model).__name__} ({str(error)[:300]}). Give the base model "
            "that it was trained on."
        ) from error


def _bring_in_replaced(model: PreTrainedModel, shapes: Shapes) -> None:
    """An offloaded matrix of which the adapter has its own version becomes resident, so that PEFT can overwrite it."""
    for name, module in model.named_modules():
        if any(f"{name}.{end}" in shapes for end in _WHOLE):
            bring_in(module.weight)


def _fit_vocabulary(model: PreTrainedModel, config: PeftConfig, shapes: Shapes, folder: Path) -> None:
    """Resize the embedding and the LM head to the adapter's vocabulary, if the adapter has every new row."""
    layers = [model.get_input_embeddings(), model.get_output_embeddings()]
    names = [next(name for name, module in model.named_modules() if module is layer) for layer in layers]
    saved = [next((shapes[key][0] for end in _WHOLE if (key := f"{name}.{end}") in shapes), 0) for name in names]
    trained = [_trained_tokens(config, name, is_embedding=name == names[0]) for name in names]
    known, tied = len(layers[0].weight), layers[0].weight is layers[1].weight
    size = max(saved) or max([known, *(token + 1 for tokens in trained for token in tokens)])
    if size == known:
        return
    complete = [rows == size or set(range(known, size)) <= tokens for rows, tokens in zip(saved, trained, strict=True)]
    if not (any(complete) if tied else all(complete)):
        raise AnchorprobeError(
            f"The adapter in {folder} adds {size - known} tokens but lacks their rows in "
            f"{names[complete.index(False)]}, which would be random. Save it with save_embedding_layers=True and with "
            "both the embedding and the LM head among its targets, or neither; or save the merged model."
        )
    for layer in layers:
        bring_in(layer.weight)
    model.resize_token_embeddings(size, mean_resizing=False)


def _trained_tokens(config: PeftConfig, layer: str, is_embedding: bool) -> set[int]:
    """The tokens whose rows in `layer` the adapter replaces. PEFT takes a list for the embedding, or one per layer."""
    given = getattr(config, "trainable_token_indices", None) or {}
    if isinstance(given, dict):
        return {token for name, tokens in given.items() if layer.endswith(name) for token in tokens}
    return set(given) if is_embedding else set()


def _merge(model: PreTrainedModel, config: PeftConfig, folder: Path) -> PreTrainedModel:
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(adapter keys|tie_word_embeddings)")  # both are dealt with here
        tuned = PeftModel(model, config)
        report = tuned.load_adapter(str(folder), tuned.active_adapter, torch_device="cpu")
        # With `save_embedding_layers`, PEFT saves these twice, and reads one copy.
        tied = head.weight is embedding.weight
        twice = [".modules_to_save.", *([".token_adapter."] if tied else [])]
        unused = [name for name in report.unexpected_keys if not any(part in name for part in twice)]
        if report.missing_keys or unused:
            raise ValueError(f"it lacks {report.missing_keys[0]}" if report.missing_keys else f"it has {unused[0]}")
        adapted = model.get_input_embeddings() is not embedding or model.get_output_embeddings() is not head
        for layer in (embedding, head) if adapted else ():
            bring_in(layer.weight)
        _merge_when_read(model)
        if adapted and tied:  # or what is merged into one of them would change both
            head.weight = nn.Parameter(head.weight.detach().clone())
        return tuned.merge_and_unload(safe_merge=True)


def _merge_when_read(model: nn.Module) -> None:
    """An offloaded matrix cannot be changed. So PEFT merges its adapter into a copy, each time that it is read."""

    def merged(layer: Any) -> nn.Module:
        layer = copy.deepcopy(layer)  # which brings its weights in
        with full_float32():
            while isinstance(layer, BaseTunerLayer):
                layer.merge(safe_merge=True)
                layer = layer.base_layer  # type: ignore[attr-defined]
        return layer

    for child, layer in list(model.named_children()):
        if not isinstance(layer, BaseTunerLayer):
            _merge_when_read(layer)
        elif any(isinstance(weight, Offloaded) for weight in layer.parameters()):
            plain = merged(layer)
            for name, weight in layer.get_base_layer().named_parameters(recurse=False):
                if isinstance(weight, Offloaded):
                    read = partial(lambda layer, name: merged(layer).get_parameter(name).detach(), layer, name)
                    setattr(plain, name, nn.Parameter(Offloaded(read, weight, weight.device), requires_grad=False))
            setattr(model, child, plain)


@contextmanager
def _keeping_random_state(model: nn.Module) -> Iterator[None]:
    """New layers and rows get random values before the adapter's, which would advance the caller's generators."""
    with torch.random.fork_rng(devices=[]), ExitStack() as forks:
        for device in {weight.device for weight in model.parameters()}:
            if device.type in ("cuda", "mps"):
                forks.enter_context(torch.random.fork_rng([device], device_type=device.type))
        yield

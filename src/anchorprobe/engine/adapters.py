"""Merges a PEFT adapter into its base model, which then runs like any other."""

import warnings
from pathlib import Path

from peft import PeftConfig, PeftModel
from safetensors import SafetensorError, safe_open
from transformers import PreTrainedModel

from anchorprobe.errors import AnchorprobeError


def merge_adapter(model: PreTrainedModel, folder: Path) -> PreTrainedModel:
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
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        for name, shape in shapes.items():  # an adapter that adds tokens brings the whole embedding
            if name.endswith(("embed_tokens.weight", "embed_tokens.base_layer.weight")):
                model.resize_token_embeddings(shape[0], mean_resizing=False)
        with warnings.catch_warnings():
            # Or the adapter would be applied in part, with a warning alone.
            warnings.filterwarnings("error", ".*(missing|unexpected) adapter keys")
            return PeftModel.from_pretrained(model, str(folder), config=config).merge_and_unload(safe_merge=True)
    except (ValueError, TypeError, KeyError, RuntimeError, UserWarning, SafetensorError) as error:
        raise AnchorprobeError(
            f"The adapter in {folder} does not fit {type(model).__name__} ({str(error)[:300]}). Give the base model "
            "that it was trained on."
        ) from error

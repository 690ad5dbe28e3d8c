"""What a model's modules and config tell of how to run it. It works without weights, on the meta device too."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import nn
from transformers import PreTrainedModel

from anchorprobe.engine.model.bits_and_bytes import refuse_8_bits
from anchorprobe.engine.model.sites import SITES, attention_modules, decoder_layers, site_modules
from anchorprobe.errors import AnchorprobeError


@dataclass(frozen=True)
class Architecture:
    why_plain: str = ""  # why the token tree cannot follow the model; empty if it can
    is_hybrid: bool = False  # some layers pass tokens on by recurrence or convolution
    short_length: int | None = None  # a longer sequence gives all its tokens other rotary frequencies
    missing_sites: Mapping[str, str] = field(default_factory=dict)  # each with the message for whoever asks for it
    selects_keys: bool = False  # sparse attention chooses the keys before it weights them
    counts_columns: bool = False  # padding on the left would change a sequence, whatever its mask and positions

    @property
    def default_cut_only(self) -> bool:
        return self.is_hybrid or self.selects_keys

    @property
    def backend(self) -> str:
        return "plain" if self.why_plain else "tree"

    def require_sites(self, sites: Any) -> None:
        for site in set(sites) & set(self.missing_sites):
            raise AnchorprobeError(self.missing_sites[site])

    def require_default_cut(self, is_default: bool) -> None:
        if self.default_cut_only and not is_default:
            cause = "recurrent or convolutional layers" if self.is_hybrid else "a step that selects the keys"
            raise AnchorprobeError(
                f"This model has {cause}, through which a token acts whatever its attention weights are. "
                "So a cut after the softmax, or in some layers, heads or queries, has no meaning in it. Use the "
                "default cut (`knockout.softmax: before`), without the experiments `windows` and `heads`."
            )


def inspect_model(model: PreTrainedModel) -> Architecture:
    """Raise if no backend can run the model."""
    refuse_8_bits(getattr(model, "is_loaded_in_8bit", False))
    name, config = type(model).__name__, model.config.get_text_config()
    layers, attending = decoder_layers(model), attention_modules(model)
    if config.is_encoder_decoder or not attending:
        raise AnchorprobeError(f"{name} is no decoder with attention layers, so there is nothing to cut. Use another.")
    if "position_ids" not in inspect.signature(type(model.get_decoder()).forward).parameters or getattr(
        config, "alibi", False
    ):
        raise AnchorprobeError(f"{name} cannot be told its tokens' positions, so a cut would move them. Use another.")
    if (streams := getattr(config, "altup_num_inputs", None) or getattr(config, "hc_mult", None) or 1) > 1:
        raise AnchorprobeError(f"{name} has {streams} residual streams, and a probe reads one. Use another model.")
    is_hybrid = len(attending) < len(layers) or any(
        isinstance(one, nn.Conv1d) for layer in layers for one in layer.modules()
    )
    scaled = [one for one in _rope_settings(config) if one.get("rope_type") == "longrope"]
    selects_keys = bool(getattr(config, "index_topk", None))
    tuned, chunked = getattr(config, "attn_temperature_tuning", False), getattr(config, "attention_chunk_size", None)
    reasons = {
        "it has recurrent or convolutional layers": is_hybrid,
        "its rotary frequencies depend on a sequence's length": scaled,
        "it scales attention by a token's place in the pass": tuned,
        "it attends within chunks": chunked,
        "its attention selects among the keys": selects_keys,
        "its attention has sinks": any(hasattr(one, "sinks") for one in attending.values()),
        "it does not use transformers' attention interface": not model.get_decoder().is_backend_compatible(),
    }
    missing = {}
    for site in SITES:
        try:
            site_modules(model, site)
        except AnchorprobeError as error:
            missing[site] = str(error)
    short = scaled[0]["original_max_position_embeddings"] if scaled else None
    why_plain = next((why for why, holds in reasons.items() if holds), "")
    return Architecture(
        why_plain, is_hybrid, short, missing, selects_keys, bool(scaled or tuned or chunked or selects_keys)
    )


def _rope_settings(config: Any) -> Iterator[Mapping[str, Any]]:
    """The model's own, or those of each type of layer."""
    settings = getattr(config, "rope_parameters", None) or {}
    return (one for one in [settings, *settings.values()] if isinstance(one, Mapping))

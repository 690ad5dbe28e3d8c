"""How many tokens the engine takes at a time."""

from typing import NamedTuple

from transformers import PreTrainedModel

from anchorprobe.runtime.room import PASS_TOKENS, PASS_TOKENS_ON_GPU, Room

HELD_BATCHES = 16  # of keys and values while generating, so that decoding has many rows
GRADIENT_SHRINK = 4  # a backward pass keeps every layer's activations, so its batches are this much smaller
LOGITS_SHRINK = 4  # and so are those in which every token has logits
REPLAYED_TOKENS = 16_384
# Of one long sequence in a pass on a CPU. With more, malloc fetches each layer's buffers from the system anew.
PIECE_TOKENS = 768


class Sizes(NamedTuple):
    batch_tokens: int
    held_tokens: int
    gradient_tokens: int
    replayed_tokens: int


def sizes_for(model: PreTrainedModel, room: Room | None, on_gpu: bool | None = None) -> Sizes:
    """The usual sizes, or else those that fit the `room` of an offloaded model."""
    on_gpu = model.device.type != "cpu" if on_gpu is None else on_gpu
    if not room:
        batch = 8192 if on_gpu else 2048
        return Sizes(batch, HELD_BATCHES * batch, batch // GRADIENT_SHRINK, REPLAYED_TOKENS)
    config, numbers = model.config.get_text_config(), room.work_gb * 1e9 / model.dtype.itemsize
    width, heads, layers = config.hidden_size, config.num_attention_heads, config.num_hidden_layers
    inner = getattr(config, "intermediate_size", None)
    # For one token: what a layer holds at its peak, and the keys and values in all layers.
    active = 3 * (inner if isinstance(inner, int) else 4 * width) + 8 * width
    head = getattr(config, "head_dim", None) or width // heads
    cached = 2 * layers * (getattr(config, "num_key_value_heads", None) or heads) * head
    batch = max(
        1, min(PASS_TOKENS_ON_GPU if on_gpu else PASS_TOKENS, int(numbers / 3 / active), int(numbers / 2 / cached))
    )
    gradient = max(1, min(batch // GRADIENT_SHRINK, int(numbers / 2 / (layers * active))))
    held = max(1, int((numbers - batch * active) / cached))
    return Sizes(batch, held, gradient, max(1, min(REPLAYED_TOKENS, int(numbers / 4 / cached))))

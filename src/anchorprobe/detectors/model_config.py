"""The part of a model's config that shapes its activations. Its weights do not show RoPE's base, for one."""

import inspect
import json
import re
from contextlib import suppress
from typing import Any

from transformers import PretrainedConfig

# transformers reads these from any config, whether or not its class declares them.
_OF_ANY_MODEL = ["model_type", "rope_parameters", "layer_types", "sliding_window", "attention_chunk_size", "is_causal"]
# These serve training, generation or storage, or show in the weights. Any other may change the arithmetic.
_WITHOUT_EFFECT = re.compile(
    r"token_id$|drop|loss|initializer_|^init_"
    r"|^(use_cache|output_router_logits|tie_word_embeddings|vocab_size|pretraining_tp)$"
)


def arithmetic_of(config: PretrainedConfig) -> dict[str, Any]:
    """As JSON holds it. It has no key that the user added, and so none of their paths."""
    text = config.get_text_config()
    declared = set(inspect.signature(type(text)).parameters) - set(inspect.signature(PretrainedConfig).parameters)
    return {
        key: value
        for key, value in json.loads(text.to_json_string(use_diff=False)).items()
        if key in {*declared, *_OF_ANY_MODEL} and not _WITHOUT_EFFECT.search(key)
    }


def difference(config: PretrainedConfig, stored: dict[str, Any]) -> str | None:
    """In words, a setting in which `config` departs from what `arithmetic_of` gave for another."""
    found = arithmetic_of(config)
    if found != stored and found["model_type"] == stored.get("model_type"):
        # Another release may have stored it. The class renames and fills in keys, as it does for an old checkpoint.
        with suppress(Exception):  # its validators raise types of their own
            kind = type(config.get_text_config())
            found, stored = (arithmetic_of(kind(**json.loads(json.dumps(one)))) for one in (found, stored))
    for key in dict.fromkeys(["model_type", *found, *stored]):
        if found.get(key) != stored.get(key):
            return f"{key} is {json.dumps(found.get(key))}, not {json.dumps(stored.get(key))}"
    return None

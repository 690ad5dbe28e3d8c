"""Adapters that add tokens or change the embeddings, against PEFT's own output."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from tiny import tiny_model
from torch.testing import assert_close

from anchorprobe.detectors.signature import signature
from anchorprobe.engine.model.loading import load_model
from anchorprobe.engine.model.offloaded import Offloaded
from anchorprobe.engine.model.sites import decoder_layers
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.room import Room

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # PEFT's advice to whoever trains these
NEW = [80, 81, 82, 83]
BOTH = ["embed_tokens", "lm_head"]


def trained(folder, tied, targets=(), architecture="llama", size=84, save=True, **options):
    """Saves a base model and its adapter, and returns the adapted model as it is after training."""
    model = tiny_model(architecture, tie_word_embeddings=tied)
    model.save_pretrained(folder / "base")
    model.resize_token_embeddings(size, mean_resizing=False)
    attention = "c_attn" if architecture == "gpt2" else "q_proj"
    tuned = get_peft_model(model, LoraConfig(r=2, target_modules=[attention, *targets], **options)).eval()
    for weight in tuned.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    tuned.save_pretrained(folder / "lora", save_embedding_layers=save)
    return tuned


def load(folder, room=None):
    return load_model(folder / "base", "float32", "cpu", adapter=folder / "lora", room=room)


CASES = {
    "saved embeddings": {},
    "other names": {"architecture": "gpt2"},
    "DoRA": {"use_dora": True, "size": 80, "save": False},
    "a bias": {"architecture": "qwen2", "lora_bias": True, "size": 80, "save": False},
    "fewer tokens": {"size": 76},
    "targets": {"targets": BOTH},
    "embedding as a target, no new tokens": {"targets": ["embed_tokens"], "size": 80, "save": False},
    "head as a target, no new tokens": {"targets": ["lm_head"], "size": 80, "save": False},
    "modules to save": {"modules_to_save": BOTH},
    "modules to save alone": {"modules_to_save": BOTH, "save": False},
    "head to save": {"modules_to_save": ["lm_head"]},
    "trainable tokens": {"trainable_token_indices": NEW},
    "trainable tokens alone": {"trainable_token_indices": dict.fromkeys(BOTH, NEW), "save": False},
}


@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize("case", CASES)
def test_the_merged_model_gives_pefts_logits(tmp_path, case, tied):
    tuned = trained(tmp_path, tied, **CASES[case])
    size = CASES[case].get("size", 84)
    ids, state = torch.tensor([[1, 5, size - 1, 7, size - 3, 9]]), torch.get_rng_state()
    assert_close(load(tmp_path)(ids).logits, tuned(ids).logits, atol=2e-4, rtol=1e-4)
    offloaded = load(tmp_path, Room())
    assert_close(offloaded(ids).logits, tuned(ids).logits, atol=2e-4, rtol=1e-4)
    assert torch.get_rng_state().equal(state)
    assert_close(signature(offloaded), signature(load(tmp_path)))  # so a detector takes one for the other
    assert all(isinstance(weight, Offloaded) for weight in decoder_layers(offloaded)[0].parameters() if weight.ndim > 1)


@pytest.mark.parametrize("options", [{"targets": ["embed_tokens"]}, {"trainable_token_indices": NEW, "save": False}])
def test_new_rows_that_the_adapter_lacks_are_not_left_random(tmp_path, options):
    trained(tmp_path, tied=False, **options)
    with pytest.raises(AnchorprobeError, match="adds 4 tokens but lacks their rows in lm_head"):
        load(tmp_path)


@pytest.mark.parametrize(
    "lost", ["trainable_tokens_delta", "lm_head.weight", "layers.1.self_attn.q_proj.lora_B.weight"]
)
def test_an_adapter_is_never_applied_in_part(tmp_path, lost):
    trained(tmp_path, False, size=80, save=False, trainable_token_indices=[5], modules_to_save=["lm_head"])
    file = tmp_path / "lora" / "adapter_model.safetensors"
    save_file({name: value.clone() for name, value in load_file(file).items() if not name.endswith(lost)}, file)
    with pytest.raises(AnchorprobeError, match="does not fit"):
        load(tmp_path)

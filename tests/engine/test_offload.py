"""Offloaded weights, against resident ones."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from families import NAMES, family_model
from safetensors.torch import load_file, save_file
from test_gpu_branches import IDS, TRACES, everything
from tiny import tiny_model
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForCausalLM

from anchorprobe.engine.core import Engine
from anchorprobe.engine.model import offloaded
from anchorprobe.engine.model.loading import load_model
from anchorprobe.engine.model.offload import distribute, from_mapped_files
from anchorprobe.engine.model.offloaded import Offloaded, Unread
from anchorprobe.engine.model.sites import decoder_layers
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.room import Room

CLOSE = {"atol": 3e-4, "rtol": 1e-4}


def both(folder, model, dtype="float32", room=None, **saving):
    """The model, saved in half precision: resident, and offloaded."""
    model.bfloat16().save_pretrained(folder, **saving)
    return load_model(folder, dtype, "cpu", gradients=True), load_model(folder, dtype, "cpu", room=room or Room())


def unplaced(folder):
    options = {"dtype": torch.float32, "output_loading_info": True}
    return from_mapped_files(AutoModelForCausalLM, folder, AutoConfig.from_pretrained(folder), **options)[0]


@pytest.mark.parametrize("name", NAMES)
def test_every_family_reads_and_generates_the_same_and_holds_no_matrix(tmp_path, name):
    resident, model = both(tmp_path, family_model(name))
    assert all(type(weight) is Offloaded for weight in decoder_layers(model)[1].parameters() if weight.ndim > 1)
    assert not any(isinstance(one, Unread) for one in [*model.parameters(), *model.buffers()])
    assert_close(dict(model.named_buffers()), dict(resident.named_buffers()), atol=0, rtol=0)
    engines = Engine.of_checked(resident), Engine(model)
    assert engines[0].backend == engines[1].backend
    expected, found = ((one.read(TRACES, ["resid"]), one.generate([IDS], 3, lambda _: False)) for one in engines)
    assert_close(found, expected, **CLOSE)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2", "mixtral"])
def test_every_way_into_the_engine_gives_the_same_with_its_gradients(tmp_path, architecture, monkeypatch):
    monkeypatch.setattr(offloaded, "FEW_TOKENS", 10)
    resident, model = both(tmp_path, tiny_model(architecture), max_shard_size="20KB")
    assert_close(everything(model), everything(resident), **CLOSE)


@pytest.mark.parametrize("tokens", [1, 7, 600])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_matrix_is_multiplied_in_blocks(tokens, dtype, monkeypatch):
    monkeypatch.setattr(offloaded, "BLOCK", 1)
    stored, hidden, bias = torch.randn(4500, 8).bfloat16(), torch.randn(2, tokens, 8).to(dtype), torch.ones(4500)
    weight = Offloaded(lambda: stored, stored.to(dtype), "cpu")
    expected = torch.nn.functional.linear(hidden, stored.to(dtype)) + 1
    assert_close(torch.nn.functional.linear(hidden, weight, bias.to(dtype)), expected)
    with torch.inference_mode():
        assert_close(torch.nn.functional.linear(hidden, weight, bias.to(dtype)), expected)


def test_a_tensor_that_is_stored_more_exactly_than_the_rest_is_not_rounded(tmp_path):
    both(tmp_path, tiny_model())
    tensors, exact = load_file(tmp_path / "model.safetensors"), torch.randn(48, 32)
    tensors = {name: one.clone() for name, one in tensors.items()} | {"model.layers.1.mlp.up_proj.weight": exact}
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    weight = load_model(tmp_path, "float32", "cpu", room=Room()).model.layers[1].mlp.up_proj.weight
    assert weight.tolist() == exact.tolist()


def test_loading_reads_no_matrix_even_to_join_experts_and_writes_no_file(tmp_path, monkeypatch):
    tiny_model("mixtral").bfloat16().save_pretrained(tmp_path)
    assert any("experts.3.w1" in name for name in load_file(tmp_path / "model.safetensors"))
    read, files = [], set(tmp_path.iterdir())

    def of(mapped):
        return Unread(lambda: read.append(mapped.ndim) or mapped, mapped, "cpu")

    monkeypatch.setattr(Unread, "of", of)
    model = load_model(tmp_path, "float32", "cpu", room=Room())
    assert set(read) == {1} and set(tmp_path.iterdir()) == files
    model(torch.tensor([IDS]))
    assert set(read) == {1, 2}


def test_a_backward_pass_keeps_no_weight_that_was_brought_in(tmp_path):
    made = []

    model = both(tmp_path, tiny_model("gpt2"))[1]  # whose matrices are brought in whole
    bring = Offloaded.bring
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Offloaded, "bring", lambda *given: made.append(weakref.ref(one := bring(*given))) or one)
        embedded = torch.randn(1, 5, 32, requires_grad=True)
        logits = model(inputs_embeds=embedded).logits
        assert len(made) >= 12 and not any(one() is not None and one().shape[0] >= 32 for one in made)
        logits.sum().backward()
    assert embedded.grad.any()


def test_layers_are_kept_on_their_devices_then_on_the_host_and_the_rest_stay_in_the_file(tmp_path):
    """torch takes cpu:0 for the CPU, and this code for another device."""
    resident = both(tmp_path, tiny_model(num_hidden_layers=6))[0]
    numbers = sum(weight.numel() for weight in resident.model.layers[0].parameters() if weight.ndim > 1)
    model = unplaced(tmp_path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("anchorprobe.engine.model.offload._numbered", str)
        distribute(model, ["cpu:0", "cpu:1"], Room(device_gb=2 * 4.1 * numbers / 1e9, host_gb=2.1 * numbers / 1e9))
    weights = [layer.mlp.up_proj.weight for layer in model.model.layers]
    assert [isinstance(weight, Offloaded) for weight in weights] == [False, True, True, False, True, True]
    assert [hasattr(layer, "_hf_hook") for layer in model.model.layers] == [False] * 3 + [True] * 3
    assert_close(Engine(model).read(TRACES, ["mlp"]), Engine(resident).read(TRACES, ["mlp"]), **CLOSE)
    size = (file := tmp_path / "model.safetensors").stat().st_size
    with file.open("r+b") as stored:  # only what is still in the file follows it
        stored.write(bytes(size))
    assert [bool(weight.any()) for weight in weights] == [True, True, False, True, False, False]


def test_all_that_a_weight_meets_is_on_its_own_device(tmp_path):
    """`meta` stands for a GPU here. Its tensors refuse to mix with the CPU's."""
    both(tmp_path, tiny_model("qwen2"))
    distribute(model := unplaced(tmp_path), ["meta"], Room())
    assert {one.device.type for one in [*model.parameters(), *model.buffers()]} == {"meta"}
    hidden = torch.ones(1, 5, 32, device="meta", requires_grad=True)
    found = model.lm_head(model.model.layers[0].mlp(hidden))
    assert found.is_meta and found.shape == (1, 5, 80) and torch.autograd.grad(found.sum(), hidden)[0].is_meta
    assert model.model.embed_tokens(torch.tensor([[3, 4]])).is_meta


def test_transformers_own_generate_works_and_threads_may_share_the_model(tmp_path):
    resident, model = both(tmp_path, tiny_model())
    ids = torch.tensor([IDS, IDS[::-1]])
    assert model.generate(ids, max_new_tokens=4).equal(resident.generate(ids, max_new_tokens=4))
    engine, traces = Engine(model), [replace(TRACES[1], cut=[at]) for at in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda trace: engine.read([trace], ["mlp"])["mlp"], traces))
    assert_close(torch.cat(found, dim=1), Engine(resident).read(traces, ["mlp"])["mlp"], **CLOSE)


def test_a_change_to_a_weight_is_refused_and_not_lost(tmp_path):
    weight = both(tmp_path, tiny_model())[1].model.layers[0].mlp.up_proj.weight
    changes = [lambda: weight.mul_(0), lambda: weight[3].zero_(), lambda: weight.data.__setitem__((1, 2), 0)]
    changes.append(lambda: setattr(weight, "data", torch.zeros(48, 32)))
    for change in [*changes, lambda: weight.view(-1).zero_(), lambda: weight.T.unsqueeze(0).zero_()]:
        with pytest.raises(AnchorprobeError, match="cannot be changed"):
            change()


def test_a_missing_weight_is_refused(tmp_path):
    both(tmp_path, tiny_model())
    tensors = {
        name: one.clone() for name, one in load_file(tmp_path / "model.safetensors").items() if "2.mlp" not in name
    }
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(AnchorprobeError, match="lacks 3 weights"):
        load_model(tmp_path, "float32", "cpu", room=Room())

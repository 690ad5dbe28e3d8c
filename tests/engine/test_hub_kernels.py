"""Hub kernels are never loaded, and never run in a model that the user loaded with them."""

import json
from contextlib import contextmanager
from pathlib import Path
from types import MethodType

import pytest
import torch
from accelerate import dispatch_model
from pretend_gpus import PretendGpus, put
from tiny import save_model, save_reader, tiny_model
from torch import nn
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoModelForQuestionAnswering, AutoTokenizer
from transformers.utils import is_kernels_available

from anchorprobe import Detector
from anchorprobe.engine.core import Engine
from anchorprobe.engine.flows import Replay
from anchorprobe.engine.literal import literal_read
from anchorprobe.engine.model.loading import load_model
from anchorprobe.engine.selfcheck import check_engine
from anchorprobe.engine.trace import Flow, Trace
from anchorprobe.errors import AnchorprobeError

FAMILIES = ["llama", "mistral", "qwen3"]
IDS = list(range(10, 22))
needs_kernels = pytest.mark.skipif(not is_kernels_available(), reason="needs the package kernels")


class FetchedError(Exception):
    pass


@pytest.fixture
def taken_for_cuda(monkeypatch):
    """transformers takes the device for an H100. Asking the hub for a kernel is an error."""

    def fetch(*_):
        raise FetchedError

    monkeypatch.setattr("transformers.integrations.hub_kernels.get_device_type", lambda *_: "cuda")
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda *_, **__: (9, 0))
    monkeypatch.setattr("kernels.LayerRepository.load", fetch)
    monkeypatch.setattr("kernels.LayerRepository.__str__", lambda _: "a kernel")  # some releases ask the hub for it


@needs_kernels
@pytest.mark.parametrize("architecture", [*FAMILIES, "reader"])
def test_loading_asks_for_no_kernel(tmp_path, taken_for_cuda, architecture):
    kind = AutoModelForQuestionAnswering if architecture == "reader" else AutoModelForCausalLM
    save_reader(tmp_path) if architecture == "reader" else save_model(tmp_path, architecture)
    assert not load_model(tmp_path, "float32", "cpu", kind).use_kernels
    with pytest.raises(FetchedError):
        kind.from_pretrained(tmp_path, use_kernels=True)


def with_config(folder, **changes):
    file = Path(folder, "config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return file.parent


def test_a_checkpoint_cannot_name_a_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.integrations.hub_kernels.get_kernel", lambda *_, **__: pytest.fail("fetched"))
    named = {"attn_implementation": "maker/attention", "experts_implementation": "sonicmoe"}
    model = load_model(with_config(save_model(tmp_path, "mixtral"), **named), "float32", "cpu")
    assert model.config._attn_implementation == "sdpa"
    assert "sonicmoe" not in model.get_experts_implementation().values()


def test_a_format_that_needs_a_kernel_is_refused_on_a_gpu(tmp_path):
    folder = with_config(save_model(tmp_path), quantization_config={"quant_method": "fbgemm_fp8"})
    with pytest.raises(AnchorprobeError, match=r"quantised to fbgemm_fp8.*not quantised"):
        load_model(folder, "bfloat16", "cuda")


class Rotary(nn.Module):
    """Unlike a real kernel, these two give plainly wrong values, so that any use of them shows."""

    def forward(self, q, k, cos, sin, unsqueeze_dim=1):
        return q.detach(), k.detach()


class Norm(nn.Module):
    def forward(self, hidden_states):
        return hidden_states.detach().tanh()


class Repository:
    def __init__(self, layer):
        self.layer = layer

    def load(self):
        return self.layer


@contextmanager
def kernelized(model, **layers):
    """Some releases of `kernels` share the rotary function between all models, so it is put back afterwards."""
    from kernels import Mode, kernelize, use_kernel_mapping

    def apply(mapping):
        with use_kernel_mapping(mapping, inherit_mapping=False):
            kernelize(model, mode=Mode.INFERENCE, device="cpu")

    apply({name: {"cpu": Repository(layer)} for name, layer in layers.items()})
    try:
        yield model
    finally:
        apply({})


def everything(model):
    engine, trace = Engine(model), Trace(IDS, [11], [9])
    check_engine(engine)
    replay = Replay(engine, [Flow(IDS, 11, [7, 8], [9, 10, 11])], "mlp", 2)
    return (
        engine.read([trace], ["mlp"]),
        literal_read(model, trace, ["mlp"]),
        engine.generate([IDS], 3, lambda _: False),
        replay.gradients(torch.ones(1, 3), torch.ones(1, 1, 32)),
        replay.saliency(torch.ones(32)),
    )


@needs_kernels
@pytest.mark.parametrize("spread", [False, True])
@pytest.mark.parametrize("architecture", FAMILIES)
@pytest.mark.parametrize("layers", [{"rotary_pos_emb": Rotary}, {"RMSNorm": Norm}], ids=["rotary", "norm"])
def test_a_model_with_kernels_gives_the_plain_results_and_keeps_its_kernels(architecture, spread, layers):
    model, ids = tiny_model(architecture), torch.tensor([IDS])
    expected, plain = everything(model), model(ids).logits
    with kernelized(model, **layers):
        if spread:
            dispatch_model(model, {"": "cpu"}, force_hooks=True)
        own = model(ids).logits
        assert_close(everything(model), expected, rtol=0, atol=0)
        assert model(ids).logits.equal(own) and not torch.allclose(own, plain, atol=0.1)


@needs_kernels
def test_a_detector_scores_the_same_with_a_model_that_has_kernels_on_a_gpu():
    stored = Path(__file__).parents[1] / "stored" / "detector-1"
    model = AutoModelForCausalLM.from_pretrained(stored / "model", use_kernels=False)
    tokenizer = AutoTokenizer.from_pretrained(stored / "model")

    def scores():
        detector, question = Detector.load(stored, model, tokenizer), "What is the colour of Badania in the kefer?"
        return [detector.score(question, "badan", method=name).p_hallucination[0] for name in detector.methods]

    expected = scores()
    with kernelized(model, rotary_pos_emb=Rotary, RMSNorm=Norm), PretendGpus():
        put(model, "cuda:0")
        assert scores() == pytest.approx(expected, rel=1e-4)  # which NaN would fail


def test_the_users_own_patch_is_not_taken_for_a_kernel():
    def forward(self, hidden):
        return 0 * hidden

    model = tiny_model()
    activation = model.model.layers[1].mlp.act_fn
    activation.forward = MethodType(forward, activation)
    found = Engine(model).read([Trace(IDS, [11])], ["mlp"])["mlp"]
    assert found[0].any() and not found[1].any()


def test_a_kernel_that_has_replaced_a_layer_is_refused():
    model = tiny_model()
    model.model.norm = type("FusedNormLayout", (nn.Module,), {"kernel_layer_name": "FusedNorm"})().eval()
    with pytest.raises(AnchorprobeError, match=r"FusedNorm .* use_kernels=False"):
        Engine(model)

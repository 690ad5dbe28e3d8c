"""What only happens on a GPU, as far as it can be made to happen without one."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from accelerate import dispatch_model
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from pretend_gpus import PretendGpus, put
from tiny import any_layout, save_model, tiny_model
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM

from anchorprobe.engine.activation_cache import ActivationCache
from anchorprobe.engine.core import Engine
from anchorprobe.engine.edit import Edit
from anchorprobe.engine.flows import Replay
from anchorprobe.engine.literal import literal_read, literal_scaled
from anchorprobe.engine.model.cpu import PackedLinear, pack_linear_layers
from anchorprobe.engine.model.loading import choose_device, load_model, resolve_dtype
from anchorprobe.engine.model.sites import decoder_layers
from anchorprobe.engine.selfcheck import check_engine
from anchorprobe.engine.trace import Flow, Trace
from anchorprobe.errors import AnchorprobeError
from anchorprobe.probes.probes import Probes
from anchorprobe.runtime import device_memory, fitting
from anchorprobe.runtime.gpus import mps_has_bfloat16

IDS, OTHER = list(range(10, 24)), [10, 11, 12, *range(40, 47)]
TRACES = [Trace(IDS, [13]), Trace(IDS, [13], [5, 11]), Trace(OTHER, [9], [7])]
FLOWS = [Flow(IDS, 13, [9, 10], [11, 12, 13]), Flow(OTHER, 9, [6], [8, 9])]


def everything(model):
    """Every way into the engine. What goes in is on the CPU, as it is in a study."""
    engine, ones = Engine(model), torch.ones(2, 32, device="cpu")
    check_engine(engine)
    replay, probes = Replay(engine, FLOWS, "mlp", 2), Probes(ones[[0, 0, 0]], ones[0, :3], 1)
    return (
        engine.read_and_rate(TRACES, ["attn", "mlp", "resid"], [[(13, 4)], [], [(9, 5), (9, 6)]]),
        engine.read([Trace(IDS, [13], [5, 11], renormalise=False)], ["mlp"]),
        engine.read_reduced(TRACES, ["mlp"], lambda hidden: {"logits": probes.logits_there(hidden["mlp"][:, :, 0])}),
        engine.read([TRACES[0], Trace(IDS, [13], [5], layers=[1, 2], heads=[1], queries=[9, 13])], ["mlp"]),
        engine.generate_with_cache(
            [IDS, OTHER], 3, lambda _: False, recorded := ActivationCache(["mlp"], lambda _: True)
        ),
        recorded.hidden([(0, 3), (1, 0)]),
        replay.by_head(ones[0], renormalise=True),
        replay.read(ones[:, :3] / 2),
        replay.gradients(ones[:, :3], ones[None]),
        replay.saliency(ones[0]),
        literal_read(model, TRACES[1], ["mlp"]),
        literal_scaled(model, IDS, 13, "mlp", lambda _, weights: ones[0, : weights.shape[-1]] / 2),
    )


class MoveInputs(AlignDevicesHook):
    def init_hook(self, module):
        put(module, self.execution_device)
        return module


def spread(model, first, last):
    """accelerate's hooks, where a device map puts them: the last layer, the norm and the head are on `last`."""
    add_hook_to_module(model, MoveInputs(first, io_same_device=True))
    inner = model.model
    for module in (inner.embed_tokens, *inner.layers[:-1]):
        add_hook_to_module(module, MoveInputs(first))
    for module in (inner.layers[-1], inner.norm, inner.rotary_emb, model.lm_head):
        add_hook_to_module(module, MoveInputs(last))
    return model


@pytest.mark.parametrize(
    ("architecture", "dtype", "gpus"),
    [("llama", "float32", 1), ("llama", "bfloat16", 2), ("mistral", "float32", 2), ("qwen3", "float32", 2)],
)
def test_a_model_on_gpus_gives_the_same_and_gives_it_on_the_cpu(architecture, dtype, gpus):
    model = tiny_model(architecture).to(getattr(torch, dtype)).requires_grad_(False)
    expected = everything(model)
    with PretendGpus():
        spread(model, "cuda:0", "cuda:1") if gpus == 2 else put(model, "cuda:0")
        found = everything(model)
        assert {leaf.device.type for leaf in tree_leaves(found) if torch.is_tensor(leaf)} == {"cpu"}
        with pytest.raises(RuntimeError, match="same device"):  # a stray tensor would not go unnoticed
            model.model.norm.weight + torch.ones(32)
    assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("why_plain", ["", "a test asks for it"])
def test_edits_follow_their_layers_to_another_gpu(why_plain):
    model, vector = tiny_model().requires_grad_(False), torch.randn(32)
    edits = [Edit("attn", 0, [8], replace=vector), Edit("mlp", 2, add=vector), Edit("resid", 2, remove=vector)]
    edits.append(Edit("heads", 2, replace=vector, heads=[1]))
    traces = [Trace(IDS, [11], [9], renormalise=bool(n % 2), edits=edits[n:]) for n in range(4)]
    engine = Engine(model)
    engine.architecture = replace(engine.architecture, why_plain=why_plain)
    expected = (
        engine.read(traces, ["resid", "heads"]),
        engine.logits(traces),
        engine.generate(traces, 3, lambda _: False),
    )
    with PretendGpus():
        spread(model, "cuda:0", "cuda:1")
        found = (
            engine.read(traces, ["resid", "heads"]),
            engine.logits(traces),
            engine.generate(traces, 3, lambda _: False),
        )
    assert_close(found, expected, rtol=0, atol=0)


def test_only_the_kept_positions_leave_the_device_and_in_one_copy():
    model, sites = tiny_model().requires_grad_(False), ["attn", "mlp", "resid"]
    engine, recorded = Engine(model), ActivationCache(sites, lambda _: True)
    with PretendGpus() as gpus:
        spread(model, "cuda:0", "cuda:1")
        engine.generate_with_cache([IDS, OTHER], 6, lambda _: False, recorded)
        assert not [shape for shape in gpus.copied if shape[-1:] in [(32,), (3 * 32,)]]
        gpus.copied.clear()
        recorded.hidden([(0, 0), (1, 6)])
        engine.read(TRACES, sites)
    assert gpus.copied == [(3, 2, 3 * 32), (3, 3, 3 * 32)]


def test_generation_that_runs_out_of_memory_records_on_the_host():
    engine, failures = Engine(tiny_model()), [torch.OutOfMemoryError()]
    plain, recorded = (ActivationCache(["mlp"], lambda _: True) for _ in range(2))

    def finished(_):
        if failures:
            raise failures.pop()

    assert engine.generate_with_cache([IDS], 3, finished, recorded) == engine.generate_with_cache(
        [IDS], 3, finished, plain
    )
    assert recorded.on_host and not plain.on_host
    assert_close(recorded.hidden([(0, 3)]), plain.hidden([(0, 3)]))


def test_the_users_default_device_is_not_used():
    model = tiny_model()
    expected = everything(model)
    with PretendGpus(), torch.device("cuda:1"):
        put(model, "cuda:1")
        found = everything(model)
        assert {leaf.device.type for leaf in tree_leaves(found) if torch.is_tensor(leaf)} == {"cpu"}
    assert_close(found, expected, rtol=0, atol=0)


def test_a_model_whose_first_weights_are_offloaded(tmp_path):
    model = tiny_model()
    expected = everything(model)
    places = dict.fromkeys(["model.layers", "model.norm", "lm_head"], "cpu") | {"model.embed_tokens": "disk"}
    assert dispatch_model(model, places, "cpu", offload_dir=tmp_path).device.type == "meta"
    assert_close(everything(model), expected)


def flags():
    backends = torch.backends
    return backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision, backends.cuda.cudnn_sdp_enabled()


@pytest.fixture
def default_flags():
    yield
    torch.set_float32_matmul_precision("highest")
    for owner in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
        owner.fp32_precision = "none"


@pytest.mark.parametrize("way", ["by name", "allow_tf32", "for cuda", "for all"])
def test_tf32_and_cudnn_are_off_in_every_pass_and_back_afterwards(default_flags, way):
    matmul = torch.backends.cuda.matmul
    if way == "by name":
        torch.set_float32_matmul_precision("medium")
    elif way == "allow_tf32":
        matmul.allow_tf32 = True
    else:
        (matmul if way == "for cuda" else torch.backends).fp32_precision = "tf32"
    model, before, seen = tiny_model(), flags(), set()

    def look(module, inputs, output):
        seen.add((*flags(), matmul.allow_tf32))  # which raises if torch's two settings disagree
        if output.requires_grad and not module.down_proj.weight.requires_grad:
            output.register_hook(lambda _: seen.add("backward") or seen.add((*flags(), matmul.allow_tf32)))

    model.requires_grad_(False).model.layers[1].mlp.register_forward_hook(any_layout(look))
    everything(model)
    assert seen == {("ieee", "ieee", False, False), "backward"}
    assert flags() == before and before[0] == "tf32"
    if way == "for all":
        torch.backends.fp32_precision = "ieee"
        assert matmul.fp32_precision == "ieee"
    elif way != "for cuda":
        assert matmul.allow_tf32


@pytest.mark.parametrize("mode", [lambda: torch.autocast("cpu"), torch.inference_mode], ids=["autocast", "inference"])
def test_the_callers_mode_changes_no_result(mode):
    model = tiny_model().requires_grad_(False)
    expected = everything(model)
    with mode():
        found = everything(model)
    assert_close(found, expected, rtol=0, atol=0)


def test_fused_attention_gets_what_its_gpu_kernel_needs(monkeypatch):
    """An aligned mask of the queries' type, and no row without a key, which would give NaN."""
    fused, calls = torch.nn.functional.scaled_dot_product_attention, []

    def check(queries, keys, values, mask, **options):
        assert mask.dtype == queries.dtype and all(stride % 8 == 0 for stride in mask.stride()[:-1])
        assert all(tensor.stride(-1) == 1 for tensor in (queries, keys, values, mask))
        assert (mask == 0).any(-1).all() and keys.isfinite().all() and values.isfinite().all()
        calls.append(mask.shape)
        return fused(queries, keys, values, mask, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", check)
    engine = Engine(tiny_model("mistral").bfloat16())
    engine.read([*TRACES, Trace(list(range(3, 70)), [66], range(60, 66)), Trace(IDS, [0], [0])], ["mlp"])
    engine.generate([IDS, OTHER], 3, lambda _: False)
    assert len(set(calls)) > 2


FULL = [
    torch.OutOfMemoryError("no room"),
    RuntimeError("CUDA error: out of memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    RuntimeError("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`"),
    RuntimeError("cusolver error: CUSOLVER_STATUS_INTERNAL_ERROR, when calling `cusolverDnCreate(handle)`. If you"),
    RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GiB, other allocations: 384.00 KiB)"),
]


def raising(*errors):
    """A function that raises each error once, and then does nothing."""
    waiting = list(errors)

    def function(*_, **__):
        if waiting:
            raise waiting.pop()

    return function


@pytest.mark.parametrize("error", FULL, ids=range(len(FULL)))
def test_each_way_of_running_out_of_memory(tmp_path, monkeypatch, error):
    engine = Engine(tiny_model(), 64)
    decoder_layers(engine.model)[1].register_forward_pre_hook(any_layout(raising(error)))
    assert_close(engine.read(TRACES, ["mlp"]), Engine(tiny_model()).read(TRACES, ["mlp"]))
    assert engine.batch_tokens == 32
    save_model(tmp_path)
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", raising(error))
    with pytest.raises(AnchorprobeError, match=r"does not fit .* models\.NAME\.gpus"):
        load_model(tmp_path, "bfloat16", "cuda")


@pytest.mark.parametrize("error", FULL, ids=range(len(FULL)))
def test_the_cpu_takes_over_a_fit_from_a_full_gpu_and_says_so(monkeypatch, caplog, error):
    monkeypatch.setattr(fitting, "fitting_device", lambda: "cuda:0")
    places, fail = [], raising(error)

    def work(values):
        places.append(values.device.type)
        fail()
        return 2 * values

    with PretendGpus():
        assert fitting.on_device(work, torch.ones(1)).item() == 2
    assert places == ["cuda", "cpu"] and "the CPU takes over" in caplog.text


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_a_fit_runs_without_tf32(monkeypatch, device):
    monkeypatch.setattr(fitting, "fitting_device", lambda: device)
    flag = torch.backends.cuda.matmul
    before, flag.fp32_precision = flag.fp32_precision, "tf32"
    try:
        with PretendGpus():
            assert fitting.on_device(lambda: torch.tensor(flag.fp32_precision == "ieee"))
        assert flag.fp32_precision == "tf32"
    finally:
        flag.fp32_precision = before


@pytest.mark.parametrize("grows", ["driver", "process"])
def test_what_mps_keeps_of_each_pass_is_bounded(monkeypatch, grows):
    step, kept, held = device_memory.MPS_GROWTH_BYTES // 4, {"driver": 0, "process": 0}, []

    def keep(*_):
        kept[grows] += step
        held.append(kept[grows] // step)

    process = SimpleNamespace(memory_info=lambda: SimpleNamespace(rss=kept["process"]))
    monkeypatch.setattr(device_memory, "psutil", SimpleNamespace(Process=lambda: process))
    monkeypatch.setattr("torch.mps.driver_allocated_memory", lambda: 2**40 + kept["driver"])
    monkeypatch.setattr("torch.mps.current_allocated_memory", lambda: 2**40)
    monkeypatch.setattr("torch.mps.empty_cache", lambda: kept.update({grows: 0}))
    monkeypatch.setattr("torch.mps.synchronize", lambda: None)
    engine = Engine(tiny_model())
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: True)
    decoder_layers(engine.model)[0].register_forward_pre_hook(any_layout(keep))
    with PretendGpus():
        put(engine.model, "mps")
        engine.generate([IDS], 12, lambda _: False)
    assert held[:11] == [1, 2, 3, 4, 5, 1, 2, 3, 4, 5, 1]


@pytest.mark.parametrize(
    ("release", "machine", "expected"),
    [("14.0", "arm64", True), ("26.1.2", "arm64", True), ("13.6", "arm64", False), ("15.1", "x86_64", False)],
)
def test_a_macs_precision_is_known_without_torch(monkeypatch, release, machine, expected):
    monkeypatch.setattr("platform.mac_ver", lambda: (release, ("", "", ""), machine))
    assert mps_has_bfloat16() == expected


def test_another_cuda_error_is_not_taken_for_a_full_gpu(monkeypatch):
    model = tiny_model()
    decoder_layers(model)[1].register_forward_pre_hook(
        any_layout(raising(RuntimeError("CUDA error: an illegal memory access")))
    )
    with pytest.raises(RuntimeError, match="illegal"):
        Engine(model).read(TRACES, ["mlp"])
    monkeypatch.setattr(fitting, "fitting_device", lambda: "cuda:0")
    with pytest.raises(RuntimeError, match="illegal"):
        fitting.on_device(raising(RuntimeError("CUDA error: an illegal memory access")))


def test_a_model_does_not_end_up_on_the_cpu_when_its_gpus_are_full(tmp_path, monkeypatch):
    save_model(tmp_path)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("transformers.modeling_utils._get_device_map", lambda *_: {"": "cpu"})
    with pytest.raises(AnchorprobeError, match="does not fit"):
        load_model(tmp_path, "bfloat16", "cuda")


def test_one_gpu_can_be_named(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda **_: True)
    assert resolve_dtype("auto", choose_device("cuda:1")) == "bfloat16"
    for name in ("cuda:2", "gpu"):
        with pytest.raises(AnchorprobeError, match="no such device"):
            choose_device(name)


def test_packed_layers_refuse_gradients():
    model = tiny_model().requires_grad_(False)
    pack_linear_layers(model)
    if not isinstance(model.lm_head, PackedLinear):
        pytest.skip("needs an x86 processor")
    with pytest.raises(ValueError, match="gradients=True"):
        Replay(Engine(model), FLOWS, "mlp", 2).saliency(torch.ones(32))

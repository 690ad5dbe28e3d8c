"""Counts what each job does, in this release or the earlier one. The benchmark installs it as `sitecustomize`.

It appends a line of JSON for each job to the file that HOST_METER names. Times are the processor's, so other programs
on the machine hardly change them.
"""

import importlib._bootstrap
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from importlib.machinery import PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any

READ_WIDTH, CARD_BYTES = 128, 80 * 2**30
counts: Counter[str] = Counter()
_timers: list[float] = []
_beside_gpu = False  # whether this process is a model's worker


def _wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, lambda *given, **named: around(original, *given, **named))


def _job(work: Callable[..., int], worker: Any, request: dict[str, Any]) -> int:
    global _beside_gpu
    _beside_gpu = request["keeps_model"]
    if _beside_gpu and (fitting := sys.modules.get("anchorprobe.runtime.fitting")):
        fitting.CPU_CHUNK_BYTES = fitting.GPU_CHUNK_BYTES  # so the shards are opened as often as they would be there
    counts.clear()
    started, status = time.process_time(), work(worker, request)
    with open(os.environ["HOST_METER"], "a", encoding="utf-8") as file:  # noqa: PTH123
        print(json.dumps({"log": request["log"], "cpu": time.process_time() - started, **counts}), file=file)
    return status


def _copy(cpu: Callable[..., Any], tensor: Any) -> Any:
    """Here nothing is on a device, but `cpu()` is called wherever a GPU would be waited for."""
    if sys._getframe(2).f_globals["__name__"].startswith("anchorprobe.engine"):
        counts.update(copies=1, copied_bytes=tensor.numel() * tensor.element_size())
    return cpu(tensor)


def _fit(on_device: Callable[..., Any], work: Any, *tensors: Any) -> Any:
    """Counts what a GPU would be sent, and the operations that the host would start there."""
    torch, share = sys.modules["torch"], 1.0

    class Counting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, _: Any, given: Any = (), named: Any = None) -> Any:
            result = function(*given, **(named or {}))
            counts["launches"] += share * isinstance(result, torch.Tensor)
            return result

    for one in tensors:
        counts["sent_bytes"] += getattr(one, "nbytes", 0)
        for part in getattr(one, "parts", ()):  # of stored vectors, each whole block that it does not have yet
            counts["sent_bytes"] += part.block.nbytes * (part.source not in one.sent)
            one.sent[part.source] = None
            module = sys.modules["anchorprobe.runtime.fitting"]
            share = module.CPU_CHUNK_BYTES / (CARD_BYTES / module.CHUNKS_IN_CARD)  # a card takes more layers at once
    with Counting() if _beside_gpu else nullcontext():
        return on_device(work, *tensors)


def _pass(
    forward: Callable[..., Any], runner: Any, tree: Any, memory: Any, start: int, stop: int, *more: Any, **named: Any
) -> Any:
    layers = named.get("last_layer", -1) % runner.model.config.num_hidden_layers + 1
    times = 2 if sys.modules["torch"].is_grad_enabled() else 1  # a backward pass without the weights' gradients
    counts.update(layer_calls=times * layers, token_layers=times * layers * (stop - start))
    return forward(runner, tree, memory, start, stop, *more, **named)


def _timed(key: str) -> Callable[..., Any]:
    """Adds a function's time to `key`, unless it is called from another that is timed."""

    def around(function: Callable[..., Any], *given: Any, **named: Any) -> Any:
        _timers.append(time.process_time())
        try:
            return function(*given, **named)
        finally:
            started = _timers.pop()
            counts[key] += 0 if _timers else time.process_time() - started

    return around


def _norm(_: Callable[..., Any], norm: Any, hidden: Any) -> Any:
    """A thin layer writes the whole width but reads only its start, which shortens the uncounted arithmetic."""
    scale = (hidden.shape[-1] / READ_WIDTH) ** 0.5  # or else attention is even, and all answers are the same
    return scale * norm.weight[0] * sys.modules["torch"].rms_norm(hidden[..., :READ_WIDTH], [READ_WIDTH])


def _linear(linear: Callable[..., Any], hidden: Any, weight: Any, bias: Any = None) -> Any:
    """In float32, since a CPU without instructions for bfloat16 multiplies that many times slower."""
    return linear(hidden.float(), weight[:, : hidden.shape[-1]].float(), bias).to(hidden.dtype)


def _torch(module: Any) -> None:
    _wrap(module.Tensor, "cpu", _copy)
    _wrap(module.nn.functional, "linear", _linear)


def _drawing(module: ModuleType) -> None:
    for name in [name for name in vars(module) if name.startswith("write_") and name != "write_csv"]:
        _wrap(module, name, _timed("drawing"))


def _timing(module: ModuleType) -> None:
    module.time = SimpleNamespace(perf_counter=time.process_time)  # type: ignore[attr-defined]


_PATCHES: dict[str, Callable[[Any], None]] = {
    "torch": _torch,
    "transformers.models.llama.modeling_llama": lambda module: _wrap(module.LlamaRMSNorm, "forward", _norm),
    "anchorprobe.runtime.fitting": lambda module: _wrap(module, "on_device", _fit),
    # Beside a GPU, probes are fitted in the model's worker.
    "anchorprobe.runner.machine": lambda module: setattr(module.Machine, "fits_on_gpu", lambda *_: True),
    "anchorprobe.runtime.timing": _timing,
    "anchorprobe.engine.runner": lambda module: _wrap(module.Runner, "forward", _pass),
    "anchorprobe.engine.tree": lambda module: _wrap(module.TokenTree, "tiles", _timed("layout")),
    **{f"anchorprobe.figures.{name}": _drawing for name in ("delta_p", "companion", "evidence", "detectors")},
    "anchorprobe.runtime.tensors": lambda module: _wrap(module, "save_tensors", _timed("storing")),
    # A real model of this shape has the room to record its untouched pass, which a thin one is not given.
    "anchorprobe.activations.on_the_way": lambda module: setattr(module, "TRAIL_BYTES", 2e10),
    "anchorprobe.models.placement": lambda module: setattr(module, "RECORDED_GB", 20),
    "anchorprobe.steps.worker": lambda module: _wrap(module.JobWorker, "work", _job),
    "anchorprobe.runner.worker": lambda module: _wrap(module.JobWorker, "work", _job),
}


class _Patcher(PathFinder):
    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> Any:
        if name in _PATCHES and (spec := super().find_spec(name, path, target)):
            _wrap(spec.loader, "exec_module", lambda run, module: (run(module), _PATCHES[name](module)))
            return spec
        return None


sys.meta_path.insert(0, _Patcher)
_wrap(importlib._bootstrap, "_find_and_load", _timed("imports"))

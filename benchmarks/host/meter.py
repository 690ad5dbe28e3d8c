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
from importlib.machinery import PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any

READ_WIDTH = 128
counts: Counter[str] = Counter()
_timers: list[float] = []


def _wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, lambda *given, **named: around(original, *given, **named))


def _job(work: Callable[..., int], worker: Any, request: dict[str, Any]) -> int:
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
    counts.update(sent_bytes=sum(tensor.nbytes for tensor in tensors))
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
    """A thin layer writes the whole width but reads only its start, which makes the uncounted arithmetic far shorter."""
    scale = (hidden.shape[-1] / READ_WIDTH) ** 0.5  # or else attention is even, and all answers are the same
    return scale * sys.modules["torch"].rms_norm(hidden[..., :READ_WIDTH], [READ_WIDTH])


def _linear(linear: Callable[..., Any], hidden: Any, weight: Any, bias: Any = None) -> Any:
    """In float32, since a CPU without instructions for bfloat16 multiplies that many times slower."""
    return linear(hidden.float(), weight[:, : hidden.shape[-1]].float(), bias).to(hidden.dtype)


def _torch(module: Any) -> None:
    _wrap(module.Tensor, "cpu", _copy)
    _wrap(module.nn.functional, "linear", _linear)


def _drawing(module: ModuleType) -> None:
    for name in [name for name in vars(module) if name.startswith("write_") and name != "write_csv"]:
        _wrap(module, name, _timed("drawing"))


def _fitting(module: Any) -> None:
    _wrap(module, "on_device", _fit)
    module.CPU_CHUNK_BYTES = module.GPU_CHUNK_BYTES  # so the shards are opened as often as beside a GPU


def _timing(module: ModuleType) -> None:
    module.time = SimpleNamespace(perf_counter=time.process_time)  # type: ignore[attr-defined]


_PATCHES: dict[str, Callable[[Any], None]] = {
    "torch": _torch,
    "transformers.models.llama.modeling_llama": lambda module: _wrap(module.LlamaRMSNorm, "forward", _norm),
    "anchorprobe.runtime.fitting": _fitting,
    # Beside a GPU, probes are fitted in the model's worker.
    "anchorprobe.runner.machine": lambda module: setattr(module.Machine, "fits_on_gpu", lambda *_: True),
    "anchorprobe.runtime.timing": _timing,
    "anchorprobe.engine.runner": lambda module: _wrap(module.Runner, "forward", _pass),
    "anchorprobe.engine.tree": lambda module: _wrap(module.TokenTree, "tiles", _timed("layout")),
    **{f"anchorprobe.figures.{name}": _drawing for name in ("delta_p", "companion", "evidence", "detectors")},
    "anchorprobe.runtime.tensors": lambda module: _wrap(module, "save_tensors", _timed("storing")),
    # A real model of this shape has the room to record its untouched pass, which a thin one is not given.
    "anchorprobe.activations.on_the_way": lambda module: setattr(module, "TRAIL_BYTES", 2e10),
    "anchorprobe.activations.recording": lambda module: setattr(module, "CACHE_BYTES", 2e10),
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

"""Times the engine and its two rivals on one model, and records the engine's peak memory.

The rival `literal` makes a pass per layer and sample, and is scaled up from a few samples. `batched` is plain
transformers, with one pass for all layers. "Our share" is the knockout's necessary arithmetic over what the card does
in that time on large square products. A `batch_tokens` that ends below its default means that memory ran out.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Generic, TypeVar

import torch
from transformers import PreTrainedModel

from anchorprobe.engine.core import Engine
from anchorprobe.engine.flows import Replay
from anchorprobe.engine.literal import literal_read
from anchorprobe.engine.trace import Trace
from anchorprobe.engine.tree import TokenTree
from anchorprobe.runtime.precision import full_float32
from benchmarks.gpu.agreement import FLOAT32_LIMIT, Comparison, relative_error
from benchmarks.gpu.batched import batched_read
from benchmarks.gpu.models import release_memory
from benchmarks.gpu.quantities import SITE
from benchmarks.gpu.samples import draw_samples

T = TypeVar("T")
SAMPLES = {"cuda": 256, "cpu": 8}  # a job takes 256 at a time
ROUNDS = {"cuda": 3, "cpu": 1}
MATRIX_SIZES = {"cuda": 8192, "cpu": 256}
PRODUCTS, LITERAL_SAMPLES, NEW_TOKENS = 20, 2, 16
# For each trace alone, so that one wrong row of a large batch shows.
BATCH_LIMITS = {"float32": FLOAT32_LIMIT, "bfloat16": 0.15}


@dataclass(frozen=True)
class Timing(Generic[T]):
    seconds: float
    peak_gb: float | None  # what torch holds on the GPU, the weights included
    result: T


def measure(model: PreTrainedModel, show: Callable[[str, str], None]) -> Comparison:
    """`show` each figure once it is known. Return how large batches agree with the batched procedure's."""
    device, config, engine = model.device, model.config, Engine(model)
    samples = draw_samples(SAMPLES[device.type], config.vocab_size)
    traces = [trace for sample in samples for trace in sample.traces]
    prompts, flows = [sample.prompt for sample in samples], [sample.flow for sample in samples]
    last, readout = config.num_hidden_layers - 1, torch.randn(config.hidden_size)

    def ours(task: str, work: Callable[[], T]) -> Timing[T]:
        timing = _timed(work, device)
        show(f"{task}, samples/s", f"{len(samples) / timing.seconds:.1f}")
        show(f"{task}, peak GB", "no GPU" if timing.peak_gb is None else f"{timing.peak_gb:.1f}")
        return timing

    knockout = ours("knockout", lambda: engine.read(traces, [SITE])[SITE][:, :, 0])
    ours("generation", lambda: engine.generate(prompts, NEW_TOKENS, lambda _: False))
    ours("saliency", lambda: Replay(engine, flows, SITE, last).saliency(readout))
    show("batch_tokens at the end", str(engine.batch_tokens))
    batched = _timed(lambda: batched_read(model, traces, SITE), device)
    show("batched, time over ours", f"{batched.seconds / knockout.seconds:.1f}")
    few = [trace for sample in samples[:LITERAL_SAMPLES] for trace in sample.traces]
    literal = _timed(lambda: [literal_read(model, trace, [SITE]) for trace in few], device, rounds=1)
    show("literal, time over ours", f"{literal.seconds * len(traces) / len(few) / knockout.seconds:.1f}")
    rate = _matmul_rate(model)
    show("matmul rate, TFLOP/s", f"{rate / 1e12:.3g}")
    show("our share of that rate", f"{_necessary_flops(model, traces) / knockout.seconds / rate:.0%}")
    dtype = str(model.dtype).removeprefix("torch.")
    error = relative_error(*(timing.result.transpose(0, 1).flatten(1) for timing in (knockout, batched)))
    return Comparison(dtype, "large batches", error, BATCH_LIMITS[dtype])


def _timed(work: Callable[[], T], device: torch.device, rounds: int | None = None) -> Timing[T]:
    """The median of some rounds after one to warm up. `work` must end by copying to the CPU, which waits for it."""
    on_gpu = device.type == "cuda"
    if on_gpu:
        release_memory()
        torch.cuda.reset_peak_memory_stats(device)
    result, seconds = work(), []
    for _ in range(rounds or ROUNDS[device.type]):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return Timing(median(seconds), torch.cuda.max_memory_reserved(device) / 1e9 if on_gpu else None, result)


def _matmul_rate(model: PreTrainedModel) -> float:
    """FLOP/s on large square matrices of the model's type."""
    size = MATRIX_SIZES[model.device.type]
    left, right = torch.randn(2, size, size, dtype=model.dtype, device=model.device)

    def products() -> float:
        with full_float32():
            return float(sum((left @ right.T)[0, 0].float() for _ in range(PRODUCTS)))

    return PRODUCTS * 2 * size**3 / _timed(products, model.device).seconds


def _necessary_flops(model: PreTrainedModel, traces: Sequence[Trace]) -> float:
    """The layers' linear maps, once for each token that differs from all others in what it can see."""
    tree = TokenTree()
    for trace in traces:
        tree.add(trace)
    return 2 * len(tree) * sum(weight.numel() for weight in model.model.layers.parameters() if weight.ndim == 2)

"""The sweep: the probed token at every layer, untouched, under the knockout, and under the random control."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from anchorprobe.engine.literal import literal_read
from anchorprobe.engine.model.cpu import pack_linear_layers
from anchorprobe.engine.trace import Trace, shared_prefix
from anchorprobe.engine.tree import TokenTree
from anchorprobe.runtime.shards import SHARD_ROWS
from benchmarks.peer import Peer
from benchmarks.printing import Rows
from benchmarks.workload import Workload, in_turns, timed, typical

MATRIX_SIZE, PRODUCTS = 2048, 20


def measure(workload: Workload) -> Rows:
    samples = list(workload.samples(SHARD_ROWS).itertuples())
    conditions = [
        [Trace(row.input_ids, row.answer_tokens[-1:], getattr(row, column, [])) for row in samples]
        for column in ("untouched", "question_tokens", "control_tokens")
    ]
    traces = [trace for condition in conditions for trace in condition]
    engine, products = workload.reading.engine, _matrix_products()
    (ours_seconds, found), *kernels = in_turns([lambda: engine.read(traces, ["mlp"]), *products], rounds=5)
    rate = PRODUCTS * 2 * MATRIX_SIZE**3 / min(seconds for seconds, _ in kernels)
    ours = found["mlp"][:, :, 0].unflatten(1, (len(conditions), -1))  # [layers, conditions, samples, width]

    def line(method: str, count: object, seconds: float, error: str = "") -> dict[str, object]:
        return {
            "method": method,
            "samples run": count,
            "ms per sample": f"{1000 * seconds / len(samples):.0f}",
            "time over ours": f"{seconds / ours_seconds:.2f}",
            "largest relative difference": error,
        }

    def rival(method: str, sweep: Callable[[Sequence[Trace]], Tensor], count: int) -> dict[str, object]:
        rows, scale = typical([len(row.input_ids) for row in samples], count)
        seconds, theirs = timed(lambda: [sweep([condition[row] for row in rows]) for condition in conditions])
        error = ((torch.stack(theirs, dim=1) - ours[:, :, rows]).norm(dim=-1) / ours[:, :, rows].norm(dim=-1)).max()
        if not error < 1e-3:
            raise SystemExit(f"{method} disagrees with the engine: relative difference {error:.2g}.")
        return line(method, count, seconds * scale, f"{error:.0e}")

    def literal(some: Sequence[Trace]) -> Tensor:
        return torch.cat([literal_read(workload.plain_model, trace, ["mlp"])["mlp"] for trace in some], dim=1)

    rows = [rival("(a) literal: a pass per layer and sample", literal, 3)]
    peer = Peer(workload.plain_model.model, shared_prefix(traces))
    rows += [
        rival("(b) nnsight, cached prefix, a pass per layer", peer.pass_per_layer, 12),
        rival("(c) nnsight, cached prefix, one pass", peer.one_pass, 128),
        line("(d) anchorprobe", len(samples), ours_seconds),
        line(f"(e) floor, at {rate / 1e9:.0f} GFLOP/s", "", _necessary_flops(workload, traces) / rate),
    ]
    del workload.plain_model  # nnsight has changed it
    return rows


def _necessary_flops(workload: Workload, traces: Sequence[Trace]) -> float:
    """The layers' matrix products, once for each token that differs from all others in what it can see."""
    tree, model = TokenTree(), workload.plain_model
    for trace in traces:
        tree.add(trace)
    keys: list[int] = []
    for parent in tree.parents:
        keys.append(1 + (keys[parent] if parent >= 0 else 0))
    weights = sum(matrix.numel() for matrix in model.model.layers.parameters() if matrix.dim() == 2)
    return 2 * weights * len(tree) + 4 * model.config.num_hidden_layers * model.config.hidden_size * sum(keys)


def _matrix_products() -> list[Callable[[], object]]:
    """Some seconds of large square products, with each of the two kernels. The faster one sets the floor."""
    layers = [nn.Sequential(nn.Linear(MATRIX_SIZE, MATRIX_SIZE, bias=False)).requires_grad_(False) for _ in range(2)]
    pack_linear_layers(layers[1])
    values = torch.randn(MATRIX_SIZE, MATRIX_SIZE)

    def repeat(layer: nn.Module) -> None:
        for _ in range(PRODUCTS):
            layer(values)

    return [partial(repeat, layer) for layer in layers]

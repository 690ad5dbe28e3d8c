"""The sweep of the experiment `windows`, against a batched nnsight version."""

from functools import partial

from anchorprobe.engine.trace import Trace, shared_prefix
from anchorprobe.experiments.windows import WindowOptions, routes, windows
from benchmarks.peer import Peer
from benchmarks.printing import Rows
from benchmarks.workload import Workload, in_turns

SAMPLES = 8


def measure(workload: Workload) -> Rows:
    """The probe is taken to be two thirds of the way up, where the best ones are."""
    layer, options, traces = 2 * workload.checkpoint.layers // 3, WindowOptions(), []
    for sample in workload.samples(SAMPLES).itertuples():
        read = sample.answer_tokens[-1:]
        traces += [Trace(sample.input_ids, read)] + [
            Trace(sample.input_ids, read, cut, layers=layers, queries=queries)
            for _, _, cut, queries in routes(sample, 0)
            for layers in windows(layer, options.window_layers, options.window_step)
        ]
    peer, engine = Peer(workload.plain_model.model, shared_prefix(traces)), workload.reading.engine
    works = [partial(peer.in_some_layers, traces, layer), lambda: engine.read(traces, ["mlp"], layer)["mlp"][-1, :, 0]]
    (their_seconds, theirs), (our_seconds, ours) = in_turns(works, rounds=1)
    del workload.plain_model  # nnsight has changed it
    if not (error := ((theirs - ours).norm(dim=-1) / ours.norm(dim=-1)).max()) < 1e-3:
        raise SystemExit(f"nnsight disagrees with the engine: relative difference {error:.2g}.")
    return [
        {
            "method": method,
            "ms per cut": f"{1000 * seconds / len(traces):.1f}",
            "time over ours": f"{seconds / our_seconds:.2f}",
            "largest relative difference": differs,
        }
        for method, seconds, differs in [
            ("nnsight, batched, cached prefix", their_seconds, f"{error:.0e}"),
            ("anchorprobe", our_seconds, ""),
        ]
    ]

"""A sweep of activation patching over layers and positions, against batched nnsight versions."""

from functools import partial

from anchorprobe import Edit, Trace
from benchmarks.peer import Peer
from benchmarks.printing import Rows
from benchmarks.workload import Workload, in_turns

SAMPLES = 2


def measure(workload: Workload) -> Rows:
    """Each layer and position from the first key word on, for a probe two thirds of the way up."""
    last, engine, sweeps = 2 * workload.checkpoint.layers // 3, workload.reading.engine, []
    for sample in workload.samples(SAMPLES).itertuples():
        ids, read = list(sample.input_ids), sample.answer_tokens[-1:]
        positions = range(min(sample.question_tokens), read[0] + 1)
        clean = engine.read([Trace(ids, positions)], ["resid"])["resid"][:, 0]
        other = [ids[at - 1] if at in sample.question_tokens else token for at, token in enumerate(ids)]
        patches = [
            Edit("resid", layer, [at], replace=clean[layer, slot])
            for layer in range(last)
            for slot, at in enumerate(positions)
        ]
        sweeps.append([Trace(other, read, edits=[patch]) for patch in patches])
    traces = [trace for sweep in sweeps for trace in sweep]
    peer = Peer(workload.plain_model.model, [])
    works = {
        "nnsight, a batch for each position, with all earlier tokens cached": partial(
            peer.patched, sweeps, last, False
        ),
        "nnsight, a batch for each layer, which skips the earlier layers": partial(peer.patched, sweeps, last, True),
        "anchorprobe": lambda: engine.read(traces, ["mlp"], last)["mlp"][-1, :, 0],
    }
    timed = in_turns(list(works.values()), rounds=3)
    del workload.plain_model  # nnsight has changed it
    our_seconds, ours = timed[-1]
    if not (error := max(((theirs - ours).norm(dim=-1) / ours.norm(dim=-1)).max() for _, theirs in timed)) < 1e-3:
        raise SystemExit(f"nnsight disagrees with the engine: relative difference {error:.2g}.")
    return [
        {
            "method": name,
            "ms per patch": f"{1000 * seconds / len(traces):.1f}",
            "time over ours": f"{seconds / our_seconds:.2f}",
        }
        for name, (seconds, _) in zip(works, timed, strict=True)
    ]

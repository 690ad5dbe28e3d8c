"""Many cuts of each sample, reduced to the best layer's probe. The maps of layers and heads are made of these."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from anchorprobe.activations.traces import trace_of, trace_rows
from anchorprobe.engine.core import Hidden
from anchorprobe.engine.trace import Trace
from anchorprobe.knockout.run import ExperimentRun
from anchorprobe.runtime.timing import arithmetic

SWEEP_ROWS = 16  # samples in a shard


def probe_identity(run: ExperimentRun) -> list[object]:
    """What a shard of logits rests on beside its traces."""
    return [run.session().identity, run.site, run.layer, run.probes.identity(run.layer)]


def sweep(
    run: ExperimentRun, samples: pd.DataFrame, cuts: Callable[[Any], Sequence[tuple[dict[str, object], Trace]]]
) -> pd.DataFrame:
    """Run each sample's `cuts`: pairs of some keys and a trace. Layers after the probe's are not run.

    Returns a row per cut, with `id`, its keys, `logit_before`, `logit_after`, and `lost`: how far the logit has moved
    away from the probe's first verdict.
    """
    session = run.session()
    planned = [(sample.id, cuts(sample), run.trace(sample)) for sample in samples.itertuples()]

    def reduce(hidden: Hidden) -> Hidden:
        return {site: run.logits(values[-1, :, 0])[None] for site, values in hidden.items()}

    def compute(block: list[list[dict[str, Any]]]) -> list[list[float]]:
        engine, traces = session.engine, [trace_of(row) for rows in block for row in rows]
        with arithmetic():
            (logits,) = engine.read_reduced(traces, [run.site], reduce, run.layer)[run.site]
        return [part.tolist() for part in logits.split([len(rows) for rows in block])]

    rows = [trace_rows([untouched, *(trace for _, trace in own)]) for _, own, untouched in planned]
    logits = run.shards.inside("cuts").map(rows, compute, probe_identity(run), SWEEP_ROWS)
    found = [
        {"id": name, **keys, "logit_before": before, "logit_after": after}
        for (name, own, _), (before, *afters) in zip(planned, logits, strict=True)
        for (keys, _), after in zip(own, afters, strict=True)
    ]
    table = pd.DataFrame(found, columns=None if found else ["id", "logit_before", "logit_after"])
    return table.assign(lost=np.where(table.logit_before > 0, 1, -1) * (table.logit_before - table.logit_after))


def logits_by_layer(run: ExperimentRun, traces: Sequence[Sequence[Trace]]) -> np.ndarray:
    """[traces, layers]: what each layer's probe says. The traces come in lists that share their beginning."""
    session, probes = run.session(), run.probes

    def reduce(hidden: Hidden) -> Hidden:
        return {site: probes.logits_there(values[:, :, 0]) for site, values in hidden.items()}

    def compute(block: list[list[dict[str, Any]]]) -> list[list[list[float]]]:
        engine, these = session.engine, [trace_of(row) for rows in block for row in rows]
        with arithmetic():
            logits = engine.read_reduced(these, [run.site], reduce)[run.site]
        return [part.tolist() for part in logits.T.split([len(rows) for rows in block])]

    given = [session.identity, run.site, probes.identity()]
    found = run.shards.inside("logits").map(list(map(trace_rows, traces)), compute, given, 4 * SWEEP_ROWS)
    return np.reshape([one for own in found for one in own], (-1, probes.layers))

"""How much the probe's loss depends on the attention paid to E_Q: |A ⊙ ∂L/∂A|."""

from typing import Any

import pandas as pd

from anchorprobe.engine.flows import Replay
from anchorprobe.engine.tree import Flow
from anchorprobe.s3_spans.samples import probed_position
from anchorprobe.s4_activations.store import CLEAN
from anchorprobe.s6_interventions.run import Run
from anchorprobe.shards import map_in_shards
from anchorprobe.storage import digest
from anchorprobe.timing import arithmetic
from anchorprobe.versions import VERSIONS


def saliency(run: Run) -> pd.DataFrame:
    """A row per test sample and target, for the probe at the best layer.

    For cross-entropy, ∂L/∂A = (p − label) · ∂logit/∂A. `sensitivity` leaves out the first factor, and so the label.
    """
    session, readout = run.session(gradients=True), run.probes.weight[run.layer]

    def measure(block: list[dict[str, Any]]) -> list[list[float]]:
        flows = [Flow(r["ids"], r["read"], r["keys"], range(min(r["keys"]) + 1, r["read"] + 1)) for r in block]
        engine = session.engine
        with arithmetic():
            by_position = Replay(engine, flows, run.site, run.layer).saliency(readout)
        return [
            [
                sum(float(value) for at, value in enumerate(values, flow.fork) if at in row["answer"]),
                sum(float(value) for at, value in enumerate(values, flow.fork) if at not in row["keys"]),
            ]
            for row, flow, values in zip(block, flows, by_position, strict=True)
        ]

    rows = [
        {
            "ids": sample.input_ids.tolist(),
            "read": probed_position(sample, run.token),
            "keys": sample.question_tokens.tolist(),
            "answer": sample.answer_tokens.tolist(),
        }
        for sample in run.test.itertuples()
    ]
    settings = [VERSIONS["saliency"], session.identity, run.site, run.layer, digest(readout.tolist())]
    found = pd.DataFrame(map_in_shards(rows, measure, run.shards, settings), columns=["answer", "later"])
    error = (run.probes.p_wrong(run.stored, CLEAN)[run.layer] - run.wrong.double()).abs()[run.rows("test")]
    table = found.assign(id=run.test.id.to_numpy(), error=error.numpy())
    table = table.melt(["id", "error"], var_name="target", value_name="sensitivity")
    return table.assign(layer=run.layer, saliency=table.error * table.sensitivity).drop(columns="error")

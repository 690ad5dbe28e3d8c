"""Checks a finished run against the literal procedure, from its stored files and the model alone."""

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file

from anchorprobe.engine.literal import literal_read, literal_scaled
from anchorprobe.engine.trace import Trace


def assert_knockout_is_literal(run, model, site, token, rows):
    samples = pd.read_parquet(run / "samples.parquet").set_index("id")
    knockout = pd.read_parquet(run / f"{site}.{token}" / "knockout.parquet")
    probe = load_file(run / f"{site}.{token}" / "probes.safetensors")
    ids = knockout.id.unique()
    for name in ids[np.linspace(0, len(ids) - 1, rows, dtype=int)]:
        sample = samples.loc[name]
        positions = {
            "answer_last": sample.answer_tokens[-1],
            "answer_before": sample.answer_tokens[0] - 1,
            "final": len(sample.input_ids) - 1,
        }

        def p_wrong(cut, ids=sample.input_ids, read=positions[token]):
            hidden = literal_read(model, Trace(ids.tolist(), [int(read)], list(cut)), [site])[site][:, 0]
            return torch.sigmoid((probe["weight"] * hidden).sum(1) + probe["bias"])

        for condition, cut in [("question", sample.question_tokens), ("random", sample.control_tokens)]:
            stored = knockout[(knockout.id == name) & (knockout.condition == condition)].sort_values("layer")
            np.testing.assert_allclose(stored.p_before, p_wrong([]), atol=1e-4)
            np.testing.assert_allclose(stored.p_after, p_wrong(cut), atol=1e-4)


def region(flow):
    """[queries, keys]: the weights that belong to the flow."""
    size = len(flow.ids)
    return torch.tensor([[q in flow.queries and k in flow.keys and k < q for k in range(size)] for q in range(size)])


def scaled(model, flow, site, scales):
    """`scales` has a factor for each of the first layers."""

    def factor(layer, weights):
        return torch.where(region(flow), scales[layer], 1) if layer < len(scales) else 1

    return literal_scaled(model, flow.ids, flow.read, site, factor)

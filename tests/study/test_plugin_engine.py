"""A plugin's own use of the model: `run.engine`, and activations under its own cuts."""

import numpy as np
import pandas as pd
import torch
from studies import Project, tiny_study

from anchorprobe import Run
from anchorprobe.engine.literal import literal_read

PLUGIN = """
import pandas as pd
from anchorprobe.plugin import Experiment, Layout, Panel, mean, row

def measure(run):
    traces = [run.trace(sample, sample.question_tokens[:1]) for sample in run.test.itertuples()]
    heads, own = run.read(traces, "heads"), run.read(traces)
    assert run.engine.model.lm_head.weight.ndim == 2
    logits = run.engine.logits(traces, layer=1)[:, 0, 7]
    return pd.DataFrame({"id": run.test.id, "heads": heads.layer(1)[:, 5], "mlp": own.layer(1)[:, 5], "logit": logits})

MINE = Experiment(
    name="mine",
    needs=["model"],
    measure=measure,
    estimates=lambda results: [row("logit", mean(results.measured.logit))],
    figure=Layout("Mine", "", [Panel("logit", "Logit", {"measure": "logit"})]),
)
"""


def test_a_plugin_reads_any_site_under_its_own_cuts_and_has_the_engine(tmp_path, warm):
    (tmp_path / "own.py").write_text(PLUGIN)
    project = Project(tmp_path, tiny_study(tmp_path) | {"plugins": ["own.py"], "experiments": ["mine"]}, warm)
    project.run("mine")
    run = Run.load(project.results / "runs/one/mine")
    found, sample = pd.read_parquet(run.folder / "experiments/mine.parquet").iloc[-1], run.test.iloc[-1]
    model = run.engine("cpu").model
    hidden = literal_read(model, run.trace(sample.id, sample.question_tokens[:1]), ["heads", "mlp", "resid"])
    with torch.no_grad():
        logit = model.lm_head(model.model.norm(hidden["resid"][1, 0]))[7]
    expected = [hidden["heads"][1, 0, 5], hidden["mlp"][1, 0, 5], logit]
    np.testing.assert_allclose([found.heads, found.mlp, found.logit], expected, atol=1e-3)

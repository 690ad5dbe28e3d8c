"""What users have stored keeps opening. The folders under stored/ are never regenerated."""

import pandas as pd
import pytest
from studies import ROOT

from anchorprobe import Detector, Probes
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.labels.samples import usable
from anchorprobe.activations.store import Activations
from anchorprobe.knockout.flips import knockout_table
from anchorprobe.tables.aggregate import study_tables
from anchorprobe.runtime.storage import FORMAT, read_csv, read_table


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_gives_the_numbers_that_it_gave(version):
    results = ROOT / "tests" / "stored" / f"format-{version}"
    run = results / "runs/one/mine"
    assert Checkpoint.load(results / "models/one/model.json").layers == 2
    assert len({len(read_table(run / f"{name}.parquet")) for name in ("prompts", "answers", "spans", "samples")}) == 1

    samples = usable(read_table(run / "samples.parquet"))
    stored = Activations(run / "activations/index.json", "mlp", "answer_last", list(samples.id))
    again = knockout_table(Probes.load(run / "mlp.answer_last/probes.safetensors"), stored, samples, "answer_last")
    before = read_table(run / "mlp.answer_last/knockout.parquet")
    pd.testing.assert_frame_equal(again[before.columns], before, atol=1e-3)

    tables = study_tables(results / "runs", ["one"], ["mine"], ["mlp"], ["answer_last"])
    for path in (results / "tables").iterdir():
        before = read_csv(path)
        pd.testing.assert_frame_equal(tables[path.stem][before.columns], before, check_dtype=False, check_exact=False)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_detector_gives_the_scores_that_it_gave(version):
    folder = ROOT / "tests" / "stored" / f"detector-{version}"
    detector, before = Detector.load(folder, model=folder / "model"), pd.read_csv(folder / "scores.csv")
    assert detector.methods == list(before.method.unique())
    for method, rows in before.groupby("method"):
        columns = ["response", "p_hallucination", "p_q_anchored"]
        found = detector.score(rows.question, method=method)
        pd.testing.assert_frame_equal(found[columns], rows[columns].reset_index(drop=True), atol=1e-4)
    assert len(detector.knockout(before.question[0]).table) == 3

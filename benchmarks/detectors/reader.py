"""What a detector loses on its test rows when the whole answer stands for E_A, as under `watch(reader=False)`."""

import pandas as pd
from sklearn.metrics import roc_auc_score

from anchorprobe import Detector
from anchorprobe.answers.prompts import load_tokenizer
from anchorprobe.detectors.saved import load_detector
from benchmarks.detectors.finished import Finished
from benchmarks.printing import Rows


def measure(study: Finished) -> Rows:
    rows = []
    for dataset in study.datasets:
        about, weights = load_detector(study.paths.detector(study.name, dataset))
        about.reader = None
        test, whole = study.test(dataset), Detector(about, weights, study.model, load_tokenizer(study.checkpoint))
        stored = pd.read_parquet(study.paths.run(study.name, dataset).file("detection.parquet"))
        stored = stored.query("method == 'combined' and seed == seed.min()").set_index("id").loc[test.id]
        scores = {"with the reader": stored, "without": whole.score(test.question, test.response)}
        aurocs = {name: 100 * roc_auc_score(~test.correct, one.p_hallucination) for name, one in scores.items()}
        rows.append({"dataset": dataset, "n": len(test)} | {name: f"{one:.1f}" for name, one in aurocs.items()})
    return rows

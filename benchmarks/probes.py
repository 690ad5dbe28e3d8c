"""Fitting every layer's probe at every default penalty, against a scikit-learn loop."""

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from anchorprobe.config.probe import ProbeOptions
from anchorprobe.engine.trace import Trace
from anchorprobe.probes.logistic import fit_logistic
from benchmarks.printing import Rows
from benchmarks.workload import Workload, in_turns

SAMPLES = 1000  # the default for a study


def measure(workload: Workload) -> Rows:
    samples = workload.samples(SAMPLES)
    traces = [Trace(row.input_ids, row.answer_tokens[-1:]) for row in samples.itertuples()]
    features = workload.reading.engine.read(traces, ["mlp"])["mlp"][:, :, 0]
    wrong, train = torch.tensor((~samples.correct).tolist()), torch.tensor((samples.split == "train").tolist())
    seen, labels, held_out = features[:, train], wrong[train], features[:, ~train]
    cs = ProbeOptions().c

    def loop() -> list[tuple[StandardScaler, list[LogisticRegression]]]:
        fitted = []
        for layer in seen.numpy():
            scaler = StandardScaler()
            scaled = scaler.fit_transform(layer)
            probes = [LogisticRegression(C=c, class_weight="balanced", max_iter=1000) for c in cs]
            fitted.append((scaler, [probe.fit(scaled, labels.numpy()) for probe in probes]))
        return fitted

    def aurocs(logits: NDArray[np.float32]) -> NDArray[np.float64]:
        return 100 * np.array([[roc_auc_score(wrong[~train], row) for row in layer] for layer in logits])

    works = [loop, threadpool_limits.wrap(1)(loop), lambda: fit_logistic(seen, labels, cs)]
    *timings, (ours_seconds, (weight, bias)) = in_turns(works, rounds=5)
    ours = aurocs((weight @ held_out.mT + bias[..., None]).numpy())
    results = []
    for threads, (seconds, fitted) in zip(["as installed", "held to one thread"], timings, strict=True):
        logits = [
            [probe.decision_function(scaler.transform(layer)) for probe in probes]
            for (scaler, probes), layer in zip(fitted, held_out.numpy(), strict=True)
        ]
        theirs = aurocs(np.array(logits))
        if abs(theirs - ours).max() > 0.5:
            raise SystemExit(f"AUROC differs from scikit-learn's by up to {abs(theirs - ours).max():.2f} points.")
        results.append((f"scikit-learn loop, {threads}", seconds, theirs))
    return [
        {
            "method": method,
            "seconds": f"{seconds:.2f}",
            "time over ours": f"{seconds / ours_seconds:.2f}",
            "mean AUROC": f"{scores.mean():.2f}",
            "largest AUROC difference": f"{abs(scores - ours).max():.2f}",
        }
        for method, seconds, scores in [*results, ("anchorprobe", ours_seconds, ours)]
    ]

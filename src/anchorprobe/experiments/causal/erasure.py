"""Erasure: with the information about wrong answers erased in one layer, what later layers and the answers do."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from anchorprobe.config.paths import INDEX
from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import Layout, Panel, conditions
from anchorprobe.runtime.storage import digest
from anchorprobe.stats.estimates import paired_shares, ranking, share
from anchorprobe.tables.claims import Claim, Criterion
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

if TYPE_CHECKING:
    from torch import Tensor

    from anchorprobe.activations.store import Activations
    from anchorprobe.engine.edit import Edit
    from anchorprobe.knockout.run import ExperimentRun


def eraser(hidden: "Tensor", labels: "Tensor", layer: int) -> "list[Edit]":
    """LEACE (Belrose et al., 2023) for the residual stream [rows, width], as an oblique projection and a shift."""
    from concept_erasure import LeaceEraser

    from anchorprobe.engine.edit import Edit

    # The package's limit on the variance would mix in a second projection, which does not erase exactly.
    fitted = LeaceEraser.fit(hidden.double(), labels.double(), constrain_cov_trace=False, svd_tol=1e-8)
    direction, readout = fitted.proj_left[:, 0], fitted.proj_right[0]
    if not readout @ direction:  # the classes have one mean already
        return []
    shift = direction * (readout @ fitted.bias)
    return [Edit("resid", layer, remove=direction, readout=readout), Edit("resid", layer, add=shift)]


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """For each test sample and condition, a row with its answer, and one per `layer` with a new probe's `logit`.

    Half of the training groups fit the eraser, and the other half the new probes. On the eraser's own rows, a probe
    would find nothing even if the information were still there.
    """
    import torch

    from anchorprobe.activations.store import CLEAN
    from anchorprobe.knockout.answering import UNTOUCHED, answers_under
    from anchorprobe.probes.train import mask, score_probes, train_probes

    layer = min(run.layer, 3 * (run.stored.layers - 1) // 4)  # some layers must follow
    groups = sorted(set(run.samples.group[run.samples.split == "train"]), key=lambda one: digest(run.main.seed, one))
    lent = run.samples.group.isin(groups[::2]) & (run.samples.split == "train")
    samples = run.samples.assign(split=run.samples.split.mask(lent, "eraser"))
    if not all(samples.correct[samples.split == half].nunique() == 2 for half in ("eraser", "train")):
        return pd.DataFrame(columns=["id"])
    untouched = _residual_stream(run, UNTOUCHED, [])
    hidden, labels = untouched.read(CLEAN, slice(layer, layer + 1), mask(lent))[0], run.wrong[mask(lent)]
    shuffled = labels[torch.from_numpy(run.random(0).permutation(len(labels)))]
    erasers = {"erased": eraser(hidden, labels, layer), "shuffled": eraser(hidden, shuffled, layer)}

    def variants(sample: Any) -> list[tuple[dict[str, object], dict[str, Any]]]:
        return [({"condition": name}, {"edits": _while_answering(own, sample)}) for name, own in erasers.items()]

    parts = []
    for condition in (UNTOUCHED, *erasers):
        stored = untouched if condition == UNTOUCHED else _residual_stream(run, condition, erasers[condition])
        probes = train_probes(stored, samples, run.main.probe)
        validation = score_probes(probes, stored, samples).validation_auroc[layer + 1 :].fillna(0)
        for number, logits in enumerate(probes.stored_logits(stored, CLEAN, run.rows("test"))):
            role = {**dict.fromkeys(validation.nlargest(1).index, "best_later"), layer: "erased"}.get(number, "")
            keys = {"condition": condition, "layer": number, "role": role}
            parts.append(pd.DataFrame({"id": run.test.id, **keys, "logit": logits.numpy()}))
    return pd.concat([answers_under(run, run.test, variants).assign(role="answer"), *parts], ignore_index=True)


def _while_answering(edits: "list[Edit]", sample: Any) -> "list[Edit]":
    return [replace(edit, positions=slice(int(sample.prompt_length) - 1, None)) for edit in edits]


def _residual_stream(run: "ExperimentRun", condition: str, edits: "list[Edit]") -> "Activations":
    from anchorprobe.activations.store import Activations
    from anchorprobe.activations.traces import store_traces

    traces = [run.trace(sample, edits=_while_answering(edits, sample)) for sample in run.samples.itertuples()]
    ids, shards = list(run.samples.id), run.shards.inside(condition)
    store_traces(run.session(decoding=True), traces, ids, ["resid"], [run.token], shards)
    return Activations(shards.folder / INDEX, "resid", run.token, ids)


def estimates(results: Results) -> Iterator[Row]:
    """The new probes' AUROC by layer, what the erasure takes and later layers give back, and the answers."""
    table, wrong = results.measured, ~results.samples.correct
    if not len(table):
        return
    for (condition, layer), rows in table.groupby(["condition", "layer"], sort=False):
        yield row("auroc", ranking(wrong, rows.logit[wrong.index]), condition=condition, layer=int(layer))
    part = {key: rows.loc[wrong.index] for key, rows in table[table.role != ""].groupby(["condition", "role"])}
    erased = part["erased", "erased"]
    keys = {"erased_layer": int(erased.layer.iloc[0])}
    yield row("auroc_minus_shuffled", ranking(wrong, erased.logit, part["shuffled", "erased"].logit), **keys)
    if (later := part.get(("erased", "best_later"))) is not None:
        yield row("auroc_recovered", ranking(wrong, later.logit, erased.logit), **keys)
    answers = {condition: rows for (condition, role), rows in part.items() if role == "answer"}
    for condition, rows in answers.items():
        yield row("accuracy", share(rows.correct.dropna().astype(bool)), condition=condition)
        yield row("changed", share(rows.changed.astype(bool)), condition=condition)
    changes = (answers[condition].changed.astype(bool) for condition in ("erased", "shuffled"))
    yield row("changed_minus_shuffled", paired_shares(*changes), **keys)


_TAKEN = Criterion("AUROC in that layer, minus the shuffled eraser's", {"measure": "auroc_minus_shuffled"}, side=-1)

EXPERIMENT = Experiment(
    name="erasure",
    order=98,
    default=False,
    needs=["model", "labels"],
    stored_passes=8,
    passes=6,
    measure=measure,
    estimates=estimates,
    description="**Ours.** With the information about wrong answers [erased in one layer](experiments.md#erasure), do "
    "later layers recover it, and do answers change?",
    figure=Layout(
        "Erasure",
        "New probes on the residual stream, after LEACE has erased the labels, or shuffled labels, in one layer. The "
        "other panels have the answers that the model then gives.",
        [
            Panel("new probes", "AUROC", {"measure": "auroc"}, reference=50),
            Panel("answers that change", "Changed (%)", {"measure": "changed"}, "condition", paired=False),
            Panel("accuracy", "Right (%)", {"measure": "accuracy"}, "condition", paired=False),
        ],
        conditions(erased="Labels erased", shuffled="Shuffled labels erased"),
    ),
    claims=[
        Claim(
            "erasure_recovered",
            "Later layers recover the erased information",
            Criterion("AUROC of the best later layer, minus that of the erased one", {"measure": "auroc_recovered"}),
            _TAKEN,
        ).in_unit("points"),
        Claim(
            "erasure_answers",
            "Erasing the information changes answers",
            Criterion("changed answers, minus the shuffled eraser's", {"measure": "changed_minus_shuffled"}),
            _TAKEN,
        ).in_unit("points"),
    ],
)

"""Each method's milliseconds per answer, with the answer's generation, and a figure of AUROC against them.

All run on anchorprobe's engine, in one batch of test questions from each dataset. The study needs `detectors.sampling`.
"""

import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from anchorprobe.answers.generate import response_format
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.detectors.method import built_in_methods
from anchorprobe.detectors.passes.attention import features
from anchorprobe.detectors.passes.p_true import store_p_true
from anchorprobe.detectors.passes.sampling import ENTAILMENT, PASS, meaning_classes, sample_answers
from anchorprobe.figures.detectors import write_cost
from anchorprobe.models.checkpoints import Checkpoint, fetch
from anchorprobe.models.entailment import entailment
from anchorprobe.runtime.shards import Shards
from anchorprobe.runtime.storage import read_csv, read_table
from anchorprobe.study.reading import parse_study
from benchmarks.detectors.finished import NEW_TOKENS, Finished
from benchmarks.printing import Rows
from benchmarks.workload import in_turns

ROWS, TURNS = 24, 3
SAVED = ["probe", "mop", "pr", "combined", "combined_knockout"]
# The works that each of the other methods needs.
PARTS = {
    "token_min": ["answer"],
    "p_true": ["answer", "verify"],
    **{name: ["answer", "attention"] for name in ("rauq", "lapeigvals", "lookback")},
    "eigenscore": ["answer", "sample"],
    "semantic_entropy": ["answer", "sample", "entail"],
}


def measure(study: Finished) -> Rows:
    seconds = Counter[str]()
    for dataset in study.datasets:
        works = _works(study, dataset)
        turns = in_turns(list(works.values()), TURNS)
        seconds.update({name: spent for name, (spent, _) in zip(works, turns, strict=True)})
    means = read_csv(study.paths.table("detection_mean"))
    parts = PARTS | {name: [name] for name in SAVED}
    means = means[means.method.isin(parts)]
    each = 1000 / (ROWS * len(study.datasets))
    means = means.assign(milliseconds=[each * sum(seconds[part] for part in parts[name]) for name in means.method])
    shown = parse_study({"models": {"any": {"id": "a/b"}}, "datasets": {"cities": {}}}).figure()
    titles = {name: method.title for name, method in built_in_methods().items()}
    write_cost(means, "milliseconds", titles, shown, study.paths.figure("detectors/milliseconds"))
    return means[["method", "passes", "milliseconds", "auroc"]].round(1).to_dict("records")


def _works(study: Finished, dataset: str) -> dict[str, Callable[[], object]]:
    test, engine = study.test(dataset)[:ROWS], study.session.engine
    detector, form = study.detector(dataset, engine.model), response_format(study.checkpoint, test)
    prompts = [one.input_ids[: one.prompt_length].tolist() for one in test.itertuples()]
    rows = [{"ids": one.input_ids.tolist(), "prompt_length": one.prompt_length} for one in test.itertuples()]
    sampled = [
        list(one) for one in read_table(study.paths.run(study.name, dataset).folder / PASS.file).responses[:ROWS]
    ]
    entails = partial(entailment, fetch(Checkpoint.load(study.paths.checkpoint(ENTAILMENT))))
    entails([("Loaded", "before the clock starts")])
    detector.score(test.question[:1])
    return {
        "answer": partial(engine.generate, prompts, NEW_TOKENS, form.finished),
        "verify": partial(_verify, study, test),
        "attention": partial(features, engine, rows),
        "sample": partial(sample_answers, engine, form, prompts, len(sampled[0]), NEW_TOKENS, 0),
        "entail": partial(meaning_classes, list(test.question), sampled, entails),
        **{name: partial(detector.score, test.question, method=name) for name in SAVED if name in detector.methods},
    }


def _verify(study: Finished, test: pd.DataFrame) -> None:
    with tempfile.TemporaryDirectory() as folder:
        store_p_true(test, study.session, PromptOptions(), Shards(Path(folder)))

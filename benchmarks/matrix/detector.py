"""A detector's calls. The plain way is the run's probe on an answer's last token, with no reader and no notes."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count as counting
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchorprobe import Detector, Trace
from benchmarks.matrix import plain
from benchmarks.matrix.cell import Cell
from benchmarks.matrix.given import BUDGET, Given

THREADS = 8


def detector(given: Given) -> Iterator[Cell]:
    load = partial(Detector.load, given.detector_folder, given.model)
    yield Cell("`Detector.load`", "a loaded model", load)
    own, questions, gold = load(), given.questions.question, given.questions.gold.str[0]
    own.score(questions[:1], ["It is in the south of France."])  # loads the reader
    for count in (1, 32):
        ours = partial(own.score, questions[:count], gold[:count], method="probe")
        theirs = partial(_scores, given, list(gold[:count]))
        yield Cell("`score`, given answers", f"{count} questions", ours, theirs, _ranked_alike)
    for count in (1, 16):
        ours, theirs = partial(own.score, questions[:count], method="probe"), partial(_answers, given, count)
        yield Cell("`score`, generating", f"{count} questions", ours, theirs, _same_answers)
    for count in (1, 8):
        ours, theirs = partial(_watched, given, own, questions[:count]), partial(_answers, given, count)
        yield Cell("`inputs`, `watch`", f"{count} questions", ours, theirs, _same_answers)

    def threads() -> pd.DataFrame:
        with ThreadPoolExecutor(THREADS) as pool:
            return pd.concat(pool.map(lambda question: own.score([question]), questions[:THREADS]))

    def alike(ours: pd.DataFrame, theirs: pd.DataFrame) -> bool:
        return np.allclose(ours.p_hallucination, theirs.p_hallucination, atol=1e-3, equal_nan=True)

    yield Cell(
        "`score`, threads, over one batch", f"{THREADS}", threads, partial(own.score, questions[:THREADS]), alike
    )
    yield Cell("`knockout`", "1 question", partial(own.knockout, questions[0], gold[0]))
    yield Cell("`claims`", "3 names", partial(own.claims, questions[0], "Paris, Lima and Accra"))
    rows, numbers = given.run.samples[:200], counting()
    yield Cell(
        "`calibrate`", f"{len(rows)} answers", partial(own.calibrate, rows.question, rows.response, rows.correct)
    )
    yield Cell("`save`", "", lambda: own.save(given.folder / f"detector-{next(numbers)}"))


def _scores(given: Given, responses: list[str]) -> Tensor:
    pairs = zip(given.prompts(len(responses)), responses, strict=True)
    rows = [[*prompt.ids, *given.tokens(f" {response}")] for prompt, response in pairs]
    hidden = plain.read(given.model, [Trace(ids, [len(ids) - 1]) for ids in rows], given.run.site)
    return given.run.probes.logits_at(given.run.layer, torch.cat(hidden, dim=1)[given.run.layer])


def _ranked_alike(ours: pd.DataFrame, theirs: Tensor) -> bool:
    """The detector calibrates the probe, and reads another token where it finds a shorter exact answer."""
    whole = (ours.exact_answer == ours.response).to_numpy()
    return bool((np.diff(ours.p_hallucination.to_numpy()[whole][theirs.numpy()[whole].argsort()]) > -1e-4).all())


def _answers(given: Given, count: int) -> list[str]:
    """Only the answers. A hook for the probe would add next to nothing."""
    found = plain.generate(given.model, [Trace(one.ids, [0]) for one in given.prompts(count)], BUDGET, given.ends)
    return given.run.tokenizer.batch_decode(found, skip_special_tokens=True)


def _same_answers(ours: pd.DataFrame, theirs: list[str]) -> bool:
    return list(ours.response) == [text.strip() for text in theirs]


def _watched(given: Given, own: Detector, questions: Any) -> pd.DataFrame:
    options = {"max_new_tokens": BUDGET, "do_sample": False, "eos_token_id": given.ends, "pad_token_id": 0}
    with own.watch() as watched:
        output = given.model.generate(**own.inputs(questions), **options)
    return watched.scores(output)

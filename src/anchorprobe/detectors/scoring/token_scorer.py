"""The work behind a `Detector` that was trained on spans, and so scores every token of a response."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchorprobe.answers.generate import with_answers
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.detectors.method import Weights
from anchorprobe.detectors.scores import calibrated
from anchorprobe.detectors.scoring.claims import Claims
from anchorprobe.detectors.scoring.scorer import BLOCK_ROWS, RESULTS, Answers, Scorer, notes_of
from anchorprobe.engine.every_token import Reading
from anchorprobe.engine.model.arithmetic import full_float32
from anchorprobe.long_answers.features import answers_of
from anchorprobe.long_answers.methods import METHODS
from anchorprobe.long_answers.probe import TokenProbe
from anchorprobe.long_answers.samples import as_samples
from anchorprobe.long_answers.scoring import Scored, changes, read, scored, without_passages
from anchorprobe.long_answers.spans import flagged_spans, offsets_of, runs_of_words


class TokenScorer(Scorer):
    """Its methods are `TokenMethod`s."""

    def methods(self) -> dict[str, Any]:
        return {method.name: method for method in METHODS}

    @cached_property
    def sites(self) -> list[str]:
        return ["resid"]

    def blocks(self, rows: pd.DataFrame, needs_key_words: bool) -> Iterator[Answers]:
        asked = rows[rows.question != ""]
        asked = asked.sort_values([*asked.columns.intersection(["history", "context"]), "question"], kind="stable")
        for first in range(0, len(asked), BLOCK_ROWS):
            prompts, form = self.prompts(asked[first : first + BLOCK_ROWS].reset_index(drop=True))

            def generate(ids: list[list[int]], ends: frozenset[int] = form.end_ids) -> list[list[int]]:
                return self.engine.generate(ids, self.about.prompt.answer_budget, lambda new: new[-1] in ends)

            yield Answers(self.samples(prompts, form, generate, False))

    def samples(
        self,
        prompts: pd.DataFrame,
        form: ResponseFormat,
        generate: Callable[[list[list[int]]], list[list[int]]],
        needs_key_words: bool,
        reader: bool = True,
    ) -> pd.DataFrame:
        """Its training has answers that refuse, so those get no note."""
        return as_samples(with_answers(prompts, form, generate, whole=True)).assign(partial=False, refused=False)

    def goes_on(self, form: ResponseFormat, generated: list[int]) -> bool:
        later = [token for token in generated[len(form.parse_whole(generated).ids) :] if token not in form.end_ids]
        return bool(self.tokenizer.decode(later).strip())

    def needs_last(self, form: ResponseFormat, generated: list[int]) -> bool:
        return form.end_ids.isdisjoint(generated)

    def scores(self, answers: Answers, methods: Sequence[tuple[Any, Weights]]) -> list[Tensor]:
        found = self._scored(answers, [TokenProbe(*one) for one in methods])
        return [torch.stack([one.logit for one in own]) for own in zip(*found.values(), strict=True)]

    def results(self, answers: Answers, method: Any, weights: Weights) -> pd.DataFrame:
        samples, probe = answers.samples, TokenProbe(method, weights)
        samples = samples.assign(note=notes_of(samples), exact_answer="", p_q_anchored=np.nan)
        found = {label: one for label, (one,) in self._scored(answers, [probe]).items()}
        p = {label: float(calibrated(one.logit, weights[f"{method.name}.calibration"])) for label, one in found.items()}
        rows = {label: _as_written(row) for label, row in samples.iterrows()}
        spans = [flagged_spans(rows[label], found[label].p, probe.cutoff) if label in found else None for label in rows]
        samples["response"] = [row.response for row in rows.values()]
        samples = samples.assign(
            p_hallucination=pd.Series(p, dtype=float), spans=pd.Series(spans, samples.index, object)
        )
        return samples.set_index("id")[[*RESULTS, "spans"]]

    def claims(self, row: pd.DataFrame, method: Any, weights: Weights) -> Claims:
        answers, probe = self.one(row, False, "scored"), TokenProbe(method, weights)
        sample, ((before,),) = _as_written(answers.samples.iloc[0]), self._scored(answers, [probe]).values()
        tokens = pd.DataFrame(offsets_of(sample), columns=["start", "end"])
        tokens = tokens.assign(text=[sample.response[one.start : one.end] for one in tokens.itertuples()])
        tokens = tokens.assign(p_hallucination=before.p, p_token=before.p_token, delta_p=np.nan, delta_p_token=np.nan)
        if len(sample.context_tokens):
            (cut,) = without_passages(answers.samples)
            with full_float32():
                after = scored(probe, cut, next(read(self.engine, [cut], method.attention)))
            tokens = tokens.assign(**changes(before, after))
        return Claims(sample.response, runs_of_words(sample, before.p, probe.cutoff), tokens)

    def _scored(self, answers: Answers, probes: Sequence[TokenProbe]) -> dict[int, list[Scored]]:
        """Each probe's, by the label of each usable sample. What generation recorded is not read again."""
        samples, attention = (
            answers.samples[answers.samples.excluded.isna()],
            any(one.method.attention for one in probes),
        )
        each, recorded = (
            dict(zip(samples.index, answers_of(samples), strict=True)),
            None if attention else answers.recorded,
        )
        steps = {
            label: [(answers.trail_rows[label], step) for step in range(len(one.ids) - one.prompt_length + 1)]
            for label, one in each.items()
            if recorded and recorded.has((answers.trail_rows[label], len(one.ids) - one.prompt_length))
        }
        again, found = read(self.engine, [one for label, one in each.items() if label not in steps], attention), {}
        for label, answer in each.items():
            if recorded and (own := steps.get(label)):
                hidden = recorded.hidden(own[1:])["resid"].transpose(0, 1)
                reading = Reading(hidden, recorded.ratings(own[:-1]), torch.empty(0, 0, 2))
            else:
                reading = next(again)
            with full_float32():
                found[label] = [scored(probe, answer, reading) for probe in probes]
        return found


def _as_written(sample: pd.Series) -> pd.Series:
    """The sample with its response as it was given, and with offsets that count from there."""
    if not (written := sample.get("written", "")):
        return sample
    sample, lead = sample.copy(), len(written) - len(written.lstrip())
    sample["response"], sample["answer_offsets"] = written, offsets_of(sample) + lead
    return sample

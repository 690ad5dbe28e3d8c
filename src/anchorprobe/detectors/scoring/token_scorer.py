"""Scores long answers: every token of a response, with a detector that was trained on spans."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch

from anchorprobe.answers.generate import with_answers
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.detectors.ground import outline
from anchorprobe.detectors.method import Method, Weights
from anchorprobe.detectors.scoring.base import (
    BLOCK_ROWS,
    CACHE_BYTES,
    Answers,
    BaseScorer,
    Generate,
    Scores,
    generated_rows,
)
from anchorprobe.detectors.scoring.claims import Claims
from anchorprobe.engine.every_token import Answer, Reading
from anchorprobe.labels.refusals import is_refusal
from anchorprobe.long_answers.features import answers_of, recorded_reading, recorder, stacked, summary
from anchorprobe.long_answers.probe import TokenProbe
from anchorprobe.long_answers.samples import as_samples
from anchorprobe.long_answers.scoring import changes, read, scored, without_passages
from anchorprobe.long_answers.spans import flagged_spans, offsets_of, runs_of_words


class TokenScorer(BaseScorer):
    columns = BaseScorer.columns | {"spans": None}

    @property
    def sites(self) -> list[str]:
        return ["resid"]

    def blocks(self, rows: pd.DataFrame, key_words: bool) -> Iterator[Answers]:
        asked, budget, model = rows[rows.question != ""], self.about.prompt.answer_budget, self.about.model
        asked = asked.sort_values([*asked.columns.intersection(["history", "context"]), "question"], kind="stable")
        room = CACHE_BYTES // (4 * (budget + 1) * len(self.about.token_layers) * model.width)
        step = max(1, min(BLOCK_ROWS, room)) if asked.given.eq("").any() else BLOCK_ROWS
        for first in range(0, len(asked), step):
            prompts, form = self.prompts(asked[first : first + step].reset_index(drop=True))
            recorded = recorder(form.end_ids, self.about.token_layers)
            generate = partial(
                self.engine.generate_with_cache, max_new_tokens=budget, finished=form.ended, recorded=recorded
            )
            samples = self.samples(prompts, form, generate, key_words, False)
            # A supplied response is given back as it was written, so its offsets count the space before it.
            offsets = [offsets_of(one) + len(one.written) - len(one.written.lstrip()) for _, one in samples.iterrows()]
            response = samples.written.where(samples.written != "", samples.response)
            samples = samples.assign(response=response, answer_offsets=pd.Series(offsets, samples.index, object))
            yield Answers(samples, recorded, generated_rows(prompts))

    def samples(
        self, prompts: pd.DataFrame, form: ResponseFormat, generate: Generate, key_words: bool, reader: bool
    ) -> pd.DataFrame:
        samples = as_samples(with_answers(prompts, form, generate, whole=True))
        refused = samples.response.map(is_refusal).astype(bool) if self.about.trained_on.get("graded") else False
        return samples.assign(
            exact_answer="", partial=False, refused=refused
        )  # where people marked spans, refusals count

    def ending(self, form: ResponseFormat, generated: list[int]) -> tuple[bool, bool]:
        later = [token for token in generated[len(form.parse_whole(generated).ids) :] if token not in form.end_ids]
        return bool(self.tokenizer.decode(later).strip()), form.end_ids.isdisjoint(generated)

    def scores(self, answers: Answers, methods: Sequence[tuple[Method, Weights]]) -> Scores:
        probes = [TokenProbe(weights, method.name, method.needs) for method, weights in methods]
        found, summaries = {}, []
        for label, answer, reading in self._readings(answers, any(one.attention for one in probes)):
            found[label] = [scored(probe, answer, reading) for probe in probes]
            summaries.append(summary(reading))
        spans = [flagged_spans(answers.samples.loc[row], own[0].p, probes[0].cutoff) for row, own in found.items()]
        logits = [torch.stack([one.logit for one in own]) for own in zip(*found.values(), strict=True)]
        columns = {"spans": spans, "p_token_min": [own[0].p_token.min() for own in found.values()]}
        views = stacked(summaries) | outline(answers.samples.loc[list(found)], self.about.prompt.system)
        return Scores(logits, columns, views)

    def claims(self, row: pd.DataFrame, method: Method, weights: Weights) -> Claims:
        answers, probe = self.one(row, False, "scored"), TokenProbe(weights, method.name, method.needs)
        ((_, answer, reading),) = self._readings(answers, probe.attention)
        sample, before = answers.samples.iloc[0], scored(probe, answer, reading)
        tokens = pd.DataFrame(offsets_of(sample), columns=["start", "end"])
        tokens = tokens.assign(text=[sample.response[one.start : one.end] for one in tokens.itertuples()])
        tokens = tokens.assign(p_hallucination=before.p, p_token=before.p_token, delta_p=np.nan, delta_p_token=np.nan)
        if len(sample.context_tokens):
            (cut,) = without_passages(answers.samples)
            tokens = tokens.assign(**changes(before, scored(probe, cut, *read(self.engine, [cut], probe.attention))))
        return Claims(sample.response, runs_of_words(sample, before.p, probe.cutoff), tokens)

    def _readings(self, answers: Answers, attention: bool) -> Iterator[tuple[int, Answer, Reading]]:
        """Each usable sample's, with its label. What generation recorded is not read again."""
        samples, recorded = answers.samples[answers.samples.excluded.isna()], answers.recorded
        each = dict(zip(samples.index, answers_of(samples), strict=True))
        ends = {
            label: (answers.trail_rows.get(label, -1), len(one.ids) - one.prompt_length) for label, one in each.items()
        }
        ends = {label: end for label, end in ends.items() if recorded and not attention and recorded.has(end)}
        again = read(self.engine, [one for label, one in each.items() if label not in ends], attention)
        for label, answer in each.items():
            yield label, answer, recorded_reading(recorded, *ends[label]) if recorded and label in ends else next(again)

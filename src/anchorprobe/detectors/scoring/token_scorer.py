"""Scores long answers: every token of a response, with a detector that was trained on spans."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch

from anchorprobe.answers.generate import with_answers
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.detectors.method import Method, Weights
from anchorprobe.detectors.scoring.base import BLOCK_ROWS, Answers, BaseScorer, Generate, Scores
from anchorprobe.detectors.scoring.claims import Claims
from anchorprobe.long_answers.features import answers_of, recorded_reading
from anchorprobe.long_answers.probe import TokenProbe
from anchorprobe.long_answers.samples import as_samples
from anchorprobe.long_answers.scoring import Scored, changes, read, scored, without_passages
from anchorprobe.long_answers.spans import flagged_spans, offsets_of, runs_of_words


class TokenScorer(BaseScorer):
    columns = BaseScorer.columns | {"spans": None}

    @property
    def sites(self) -> list[str]:
        return ["resid"]

    def blocks(self, rows: pd.DataFrame, key_words: bool) -> Iterator[Answers]:
        asked, budget, ends = rows[rows.question != ""], self.about.prompt.answer_budget, set(self.about.end_ids)
        asked = asked.sort_values([*asked.columns.intersection(["history", "context"]), "question"], kind="stable")
        generate = partial(self.engine.generate, max_new_tokens=budget, finished=lambda new: new[-1] in ends)
        for first in range(0, len(asked), BLOCK_ROWS):
            prompts, form = self.prompts(asked[first : first + BLOCK_ROWS].reset_index(drop=True))
            samples = self.samples(prompts, form, generate, key_words, False)
            # A supplied response is given back as it was written, so its offsets count the space before it.
            offsets = [offsets_of(one) + len(one.written) - len(one.written.lstrip()) for _, one in samples.iterrows()]
            response = samples.written.where(samples.written != "", samples.response)
            yield Answers(samples.assign(response=response, answer_offsets=pd.Series(offsets, samples.index, object)))

    def samples(
        self, prompts: pd.DataFrame, form: ResponseFormat, generate: Generate, key_words: bool, reader: bool
    ) -> pd.DataFrame:
        samples = as_samples(with_answers(prompts, form, generate, whole=True))
        return samples.assign(exact_answer="", partial=False, refused=False)  # it was trained on refusals too

    def ending(self, form: ResponseFormat, generated: list[int]) -> tuple[bool, bool]:
        later = [token for token in generated[len(form.parse_whole(generated).ids) :] if token not in form.end_ids]
        return bool(self.tokenizer.decode(later).strip()), form.end_ids.isdisjoint(generated)

    def scores(self, answers: Answers, methods: Sequence[tuple[Method, Weights]]) -> Scores:
        probes = [TokenProbe(weights, method.name, method.needs) for method, weights in methods]
        found = self._scored(answers, probes)
        spans = [flagged_spans(answers.samples.loc[row], own[0].p, probes[0].cutoff) for row, own in found.items()]
        logits = [torch.stack([one.logit for one in own]) for own in zip(*found.values(), strict=True)]
        return Scores(logits, {"spans": spans}, {"constant": torch.zeros(len(found), 1, 1)})

    def claims(self, row: pd.DataFrame, method: Method, weights: Weights) -> Claims:
        answers, probe = self.one(row, False, "scored"), TokenProbe(weights, method.name, method.needs)
        sample, ((before,),) = answers.samples.iloc[0], self._scored(answers, [probe]).values()
        tokens = pd.DataFrame(offsets_of(sample), columns=["start", "end"])
        tokens = tokens.assign(text=[sample.response[one.start : one.end] for one in tokens.itertuples()])
        tokens = tokens.assign(p_hallucination=before.p, p_token=before.p_token, delta_p=np.nan, delta_p_token=np.nan)
        if len(sample.context_tokens):
            (cut,) = without_passages(answers.samples)
            tokens = tokens.assign(**changes(before, scored(probe, cut, *read(self.engine, [cut], probe.attention))))
        return Claims(sample.response, runs_of_words(sample, before.p, probe.cutoff), tokens)

    def _scored(self, answers: Answers, probes: Sequence[TokenProbe]) -> dict[int, list[Scored]]:
        """Each probe's, by the label of each usable sample. What generation recorded is not read again."""
        samples, attention = answers.samples[answers.samples.excluded.isna()], any(one.attention for one in probes)
        each, recorded = dict(zip(samples.index, answers_of(samples), strict=True)), answers.recorded
        steps = {
            label: (answers.trail_rows.get(label, -1), len(one.ids) - one.prompt_length) for label, one in each.items()
        }
        steps = {label: step for label, step in steps.items() if recorded and not attention and recorded.has(step)}
        again, found = read(self.engine, [one for label, one in each.items() if label not in steps], attention), {}
        for label, answer in each.items():
            reading = recorded_reading(recorded, *steps[label]) if recorded and label in steps else next(again)
            found[label] = [scored(probe, answer, reading) for probe in probes]
        return found

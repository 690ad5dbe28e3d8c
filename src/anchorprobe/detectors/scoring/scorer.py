"""Scores short answers: from rows of questions to samples, to what a method reads, to its scores."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchorprobe.activations.untouched import untouched
from anchorprobe.answers.generate import with_answers
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.detectors.ground import outline
from anchorprobe.detectors.inputs import COLUMNS, KNOCKOUT, POSITIONS, Inputs, confidence, ground_views
from anchorprobe.detectors.method import Method, Weights
from anchorprobe.detectors.scores import scores_of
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
from anchorprobe.detectors.scoring.names import claim_samples, on_one_line
from anchorprobe.engine.activation_cache import ActivationCache
from anchorprobe.engine.trace import Trace
from anchorprobe.labels.refusals import is_refusal
from anchorprobe.models.checkpoints import fetch
from anchorprobe.runtime.precision import full_float32
from anchorprobe.spans.answer import Reader
from anchorprobe.spans.exact_tokens import find_exact_tokens
from anchorprobe.spans.positions import Sample, probed_position

BLOCK_BYTES = 2**28  # bounds the activations that are held at once
FEWEST_ROWS = 16  # if fewer answers are sure to fit in CACHE_BYTES, they are read a second time


class Scorer(BaseScorer):
    @cached_property
    def sites(self) -> list[str]:
        """Those that the study probed. The combined method has stored a centre for each of their views."""
        return sorted({name.split(".")[1] for name in self.weights if name.startswith("centre.")} - {KNOCKOUT})

    def blocks(self, rows: pd.DataFrame, key_words: bool) -> Iterator[Answers]:
        asked, budget = rows[rows.question != ""], self.about.prompt.answer_budget
        token_bytes = 4 * self.about.model.layers * self.about.model.width * len(self.sites)
        step = max(1, min(BLOCK_ROWS, BLOCK_BYTES // (len(POSITIONS) * token_bytes)))
        room = CACHE_BYTES // ((budget + 1) * token_bytes)
        one_pass = room >= min(step, FEWEST_ROWS) and asked.given.eq("").any()
        step = min(step, room) if one_pass else step
        for first in range(0, len(asked), step):
            with full_float32():
                answers = self._answer(asked[first : first + step].reset_index(drop=True), key_words, one_pass)
            yield answers

    def claims(self, row: pd.DataFrame, method: Method, weights: Weights) -> Claims:
        response = row.written[0]
        sample = self.one(row.assign(given=on_one_line(response).strip()), bool(method.needs), "scored").samples.iloc[0]
        response = response if response.strip() else sample.response
        parts = claim_samples(sample, response)
        p = self.results(Answers(parts, nested=True), method, weights).p_hallucination if len(parts) else []
        table = parts[["start", "end"]].assign(text=[response[one.start : one.end] for one in parts.itertuples()])
        return Claims(
            response, table.assign(p_hallucination=np.array(p, dtype=float), flagged=np.greater(p, 0.5).tolist())
        )

    def scores(self, answers: Answers, methods: Sequence[tuple[Method, Weights]]) -> Scores:
        with full_float32():
            inputs = self.inputs(answers, any("knockout" in method.needs for method, _ in methods))
            gate = inputs.logits(self.weights["gate"]).sigmoid().double().numpy()
            scores = [scores_of(method, weights, inputs) for method, weights in methods]
        columns = {"p_q_anchored": gate, "p_token_min": inputs.confidence[:, 1].double().exp().numpy()}
        kept = answers.samples[answers.samples.excluded.isna()]
        views = ground_views(inputs) | outline(kept, self.about.prompt.system)
        if "without_reader" in kept:  # no token is then outside the exact answer, unlike in training
            del views["wording"]
        return Scores(scores, columns, views)

    def _answer(self, rows: pd.DataFrame, key_words: bool, one_pass: bool) -> Answers:
        prompts, form = self.prompts(rows)
        recorded = ActivationCache(self.sites, form.ends_on_last) if one_pass else None

        def generate(ids: list[list[int]]) -> list[list[int]]:
            return self.engine.generate_with_cache(ids, self.about.prompt.answer_budget, form.finished, recorded)

        samples = self.samples(prompts, form, generate, key_words, True)
        return Answers(samples, recorded, generated_rows(prompts))

    def samples(
        self, prompts: pd.DataFrame, form: ResponseFormat, generate: Generate, key_words: bool, reader: bool
    ) -> pd.DataFrame:
        answers, spans = with_answers(prompts, form, generate), self.about.spans
        if not reader and spans.answer == "llm":
            spans = spans.model_copy(update={"answer": "whole"})
        samples = find_exact_tokens(answers, spans, self._reader if reader else None, self.about.seed, None)
        samples = samples.assign(question=prompts.question, answer_offsets=answers.answer_offsets)
        samples["history"] = prompts.get("history", "")
        samples = samples if reader else samples.assign(without_reader=True)
        samples["partial"] = prompts.given.map(form.leaves_out).astype(bool)
        samples["refused"] = samples.response.map(is_refusal).astype(bool)
        return samples if key_words else samples.assign(excluded=answers.excluded)

    def ending(self, form: ResponseFormat, generated: list[int]) -> tuple[bool, bool]:
        return form.goes_on(generated), form.ends_on_last(generated)

    def inputs(self, answers: Answers, knockout: bool) -> Inputs:
        """What a method reads of the samples that are not excluded, with E_Q cut as well if `knockout`."""
        about, samples = self.about, answers.samples[answers.samples.excluded.isna()]
        assert about.site and about.token and about.layer is not None
        hidden, ratings = self._nested(samples) if answers.nested else self._untouched(answers, samples)
        views = {f"{site}.{name}": hidden[site][:, :, slot] for site in hidden for slot, name in enumerate(POSITIONS)}
        if knockout and answers.nested:
            last, read = samples.iloc[-1], [probed_position(row, about.token) for row in samples.itertuples()]
            whole = Trace(last.input_ids, read, last.question_tokens, about.renormalise)
            views[KNOCKOUT] = self.engine.read([whole], [about.site])[about.site][:, 0]
        elif knockout:
            views[KNOCKOUT] = self.read_cut([(row, row.question_tokens) for row in samples.itertuples()])
        return Inputs(
            samples=samples[COLUMNS].reset_index(drop=True),
            site=about.site,
            token=about.token,
            layer=about.layer,
            layers=about.model.layers,
            sites=self.sites,
            main=views[f"{about.site}.{about.token}"][about.layer].float(),
            confidence=confidence(ratings),
            read_view=lambda name, layers: views[name][layers],
            load_engine=lambda: self.engine,
            ratings=ratings,
        )

    def read_cut(self, cuts: list[tuple[Sample, Sequence[int]]]) -> Tensor:
        """[layers, cuts, width] at the plain probe's site and token, for each sample and the positions to cut."""
        about = self.about
        assert about.site and about.token
        traces = [
            Trace(row.input_ids, [probed_position(row, about.token)], cut, about.renormalise) for row, cut in cuts
        ]
        return self.engine.read(traces, [about.site])[about.site][:, :, 0]

    def _nested(self, samples: pd.DataFrame) -> tuple[dict[str, Tensor], list[Tensor]]:
        """What `_untouched` gives, from one pass over the last sample."""
        traces, guesses = zip(*map(untouched, samples.itertuples()), strict=True)
        whole = Trace(traces[-1].ids, [position for trace in traces for position in trace.read])
        hidden, (ratings,) = self.engine.read_and_rate([whole], self.sites, [list(chain(*guesses))])
        by_sample = {site: values[:, 0].unflatten(1, (len(traces), -1)) for site, values in hidden.items()}
        return by_sample, list(ratings.split(list(map(len, guesses))))

    def _untouched(self, answers: Answers, samples: pd.DataFrame) -> tuple[dict[str, Tensor], list[Tensor]]:
        """As `Engine.read_and_rate` gives them. Only the samples that were not recorded go through the model."""
        recorded, step_ids, ratings, unseen = answers.recorded, dict[int, list[tuple[int, int]]](), {}, {}
        for place, sample in enumerate(samples.itertuples()):
            (trace, guesses), start = untouched(sample), sample.prompt_length - 1
            row = answers.trail_rows.get(sample.Index, -1)
            if recorded and recorded.has((row, len(sample.input_ids) - 1 - start)):
                step_ids[place] = [(row, position - start) for position in trace.read]
                ratings[place] = recorded.ratings([(row, position - start) for position, _ in guesses])
            else:
                unseen[place] = trace, guesses
        parts = []
        if recorded and step_ids:
            found = recorded.hidden([step_id for own in step_ids.values() for step_id in own])
            parts.append({site: values.unflatten(1, (len(step_ids), -1)) for site, values in found.items()})
        if unseen:
            traces, wanted = zip(*unseen.values(), strict=True)
            found, rated = self.engine.read_and_rate(traces, self.sites, wanted)
            parts.append(found)
            ratings |= zip(unseen, rated, strict=True)
        order = np.argsort([*step_ids, *unseen]).tolist()
        hidden = parts[0]
        if len(parts) > 1:
            hidden = {site: torch.cat([part[site] for part in parts], dim=1)[:, order] for site in self.sites}
        return hidden, [ratings[place] for place in range(len(samples))]

    @cached_property
    def _reader(self) -> Reader | None:
        return Reader(fetch(self.about.reader)) if self.about.reader else None

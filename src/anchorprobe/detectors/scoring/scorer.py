"""The work behind `Detector`: from rows of questions to samples, to what a method reads, to its scores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from anchorprobe.activations.untouched import untouched
from anchorprobe.answers.generate import with_answers
from anchorprobe.answers.prompts import tokenize_prompts
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.detectors.inputs import COLUMNS, KNOCKOUT, POSITIONS, Inputs, confidence
from anchorprobe.detectors.method import Method, Weights, built_in_methods
from anchorprobe.detectors.saved import Description
from anchorprobe.detectors.scores import calibrated, scores_of
from anchorprobe.detectors.scoring.claims import Claims
from anchorprobe.detectors.scoring.names import claim_samples, on_one_line
from anchorprobe.engine.activation_cache import ActivationCache
from anchorprobe.engine.core import Engine
from anchorprobe.engine.model.arithmetic import full_float32
from anchorprobe.engine.trace import Trace
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.refusals import is_refusal
from anchorprobe.models.checkpoints import fetch
from anchorprobe.spans.answer import Reader
from anchorprobe.spans.exact_tokens import find_exact_tokens
from anchorprobe.spans.positions import Sample, probed_position

BLOCK_BYTES, BLOCK_ROWS = 2**28, 256  # bound the activations that are held at once
CACHE_BYTES, FEWEST_ROWS = 2**31, 16  # an answer that may be too long for this is read a second time
RESULTS = ["response", "exact_answer", "p_hallucination", "p_q_anchored", "note"]
PARTLY_SCORED = "partly_scored"  # the note of a row whose reader would see more text than was scored
OTHER_PROMPT = "other_prompt"  # that of one whose prompt is not of the kind that the detector was trained on


@dataclass
class Answers:
    """Samples, the activations that their generation recorded, and each sample's row among those."""

    samples: pd.DataFrame
    recorded: ActivationCache | None = None
    trail_rows: dict[int, int] = field(default_factory=dict)  # by the sample's label in `samples`
    nested: bool = False  # whether each sample's tokens are a beginning of the last one's


@dataclass
class Scorer:
    about: Description
    weights: Weights
    engine: Engine
    tokenizer: PreTrainedTokenizerBase

    def methods(self) -> dict[str, Method]:
        """Those that a detector of this kind may have."""
        return built_in_methods()

    @cached_property
    def sites(self) -> list[str]:
        """Those that the study probed. The combined method has stored a centre for each of their views."""
        return sorted({name.split(".")[1] for name in self.weights if name.startswith("centre.")} - {KNOCKOUT})

    def prompts(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, ResponseFormat]:
        about = self.about
        prompts = tokenize_prompts(rows, self.tokenizer, about.prompt, about.model.max_positions, scoring=True)
        if "unscorable" in rows:  # so no answer is generated in the place of such a reply
            prompts["excluded"] = prompts.excluded.mask(rows.unscorable != "", rows.unscorable)
        return prompts, ResponseFormat.of(prompts, self.tokenizer, frozenset(about.end_ids))

    def blocks(self, rows: pd.DataFrame, needs_key_words: bool) -> Iterator[Answers]:
        """The rows that have a question, a few at a time, with the model's answer where they have no response."""
        asked, budget = rows[rows.question != ""], self.about.prompt.answer_budget
        token_bytes = 4 * self.about.model.layers * self.about.model.width * len(self.sites)
        step = max(1, min(BLOCK_ROWS, BLOCK_BYTES // (len(POSITIONS) * token_bytes)))
        room = CACHE_BYTES // ((budget + 1) * token_bytes)
        one_pass = room >= min(step, FEWEST_ROWS) and asked.given.eq("").any()
        step = min(step, room) if one_pass else step
        for first in range(0, len(asked), step):
            with full_float32():
                answers = self._answer(asked[first : first + step].reset_index(drop=True), needs_key_words, one_pass)
            yield answers

    def one(self, row: pd.DataFrame, needs_key_words: bool, purpose: str) -> Answers:
        """`blocks` for a single row. An error says why it cannot be used for the `purpose`."""
        found = list(self.blocks(row, needs_key_words))
        if pd.notna(reason := found[0].samples.excluded.iloc[0] if found else "no_question"):
            raise AnchorprobeError(f"This question cannot be {purpose}: {reason}. Try another.")
        return found[0]

    def claims(self, row: pd.DataFrame, method: Method, weights: Weights) -> Claims:
        """Of one row, by its response as it was `written`. That is empty if the model is to answer."""
        response = row.written[0]
        sample = self.one(row.assign(given=on_one_line(response).strip()), bool(method.needs), "scored").samples.iloc[0]
        response = response if response.strip() else sample.response
        parts = claim_samples(sample, response)
        p = self.results(Answers(parts, nested=True), method, weights).p_hallucination if len(parts) else []
        table = parts[["start", "end"]].assign(text=[response[one.start : one.end] for one in parts.itertuples()])
        return Claims(
            response, table.assign(p_hallucination=np.array(p, dtype=float), flagged=np.greater(p, 0.5).tolist())
        )

    def scores(self, answers: Answers, methods: Sequence[tuple[Method, Weights]]) -> list[Tensor]:
        """Each method's, of the samples that are not excluded and before calibration."""
        with full_float32():
            inputs = self.inputs(answers, any("knockout" in method.needs for method, _ in methods))
            return [scores_of(method, weights, inputs) for method, weights in methods]

    def _answer(self, rows: pd.DataFrame, needs_key_words: bool, one_pass: bool) -> Answers:
        prompts, form = self.prompts(rows)
        recorded = ActivationCache(self.sites, form.ends_on_last) if one_pass else None

        def generate(ids: list[list[int]]) -> list[list[int]]:
            return self.engine.generate_with_cache(ids, self.about.prompt.answer_budget, form.finished, recorded)

        generated = prompts.index[prompts.excluded.isna() & (prompts.given == "")]
        samples = self.samples(prompts, form, generate, needs_key_words)
        return Answers(samples, recorded, {label: number for number, label in enumerate(generated)})

    def samples(
        self,
        prompts: pd.DataFrame,
        form: ResponseFormat,
        generate: Callable[[list[list[int]]], list[list[int]]],
        needs_key_words: bool,
        reader: bool = True,
    ) -> pd.DataFrame:
        """The prompts with their answers and exact tokens, as the study would have made them.

        The column `partial` says whether the answer is only a part of a supplied response.
        """
        answers, spans = with_answers(prompts, form, generate), self.about.spans
        if not reader and spans.answer == "llm":
            spans = spans.model_copy(update={"answer": "whole"})
        samples = find_exact_tokens(answers, spans, self._reader if reader else None, self.about.seed, None)
        samples = samples.assign(question=prompts.question, answer_offsets=answers.answer_offsets)
        samples["partial"] = prompts.given.map(form.leaves_out).astype(bool)
        samples["refused"] = samples.response.map(is_refusal).astype(bool)
        return samples if needs_key_words else samples.assign(excluded=answers.excluded)

    def goes_on(self, form: ResponseFormat, generated: list[int]) -> bool:
        """Whether a watched row has text that is not scored."""
        return form.goes_on(generated)

    def needs_last(self, form: ResponseFormat, generated: list[int]) -> bool:
        """Whether a watched row's last token is scored, so that it must still go through the model."""
        return form.ends_on_last(generated)

    def results(self, answers: Answers, method: Method, weights: Weights) -> pd.DataFrame:
        """The columns RESULTS, by the samples' `id`."""
        samples = answers.samples
        samples = samples.assign(note=notes_of(samples), p_hallucination=np.nan, p_q_anchored=np.nan)
        if (kept := samples.excluded.isna()).any():
            with full_float32():
                inputs = self.inputs(answers, "knockout" in method.needs)
                p = calibrated(scores_of(method, weights, inputs), weights[f"{method.name}.calibration"])
                samples.loc[kept, "p_hallucination"] = p.numpy()
                samples.loc[kept, "p_q_anchored"] = inputs.logits(self.weights["gate"]).sigmoid().double().numpy()
        return samples.set_index("id")[RESULTS]

    def inputs(self, answers: Answers, knockout: bool) -> Inputs:
        """What a method reads of the samples that are not excluded, with E_Q cut as well if `knockout`."""
        about, samples = self.about, answers.samples[answers.samples.excluded.isna()]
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
        )

    def read_cut(self, cuts: list[tuple[Sample, Sequence[int]]]) -> Tensor:
        """[layers, cuts, width] at the plain probe's site and token, for each sample and the positions to cut."""
        about = self.about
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


def notes_of(samples: pd.DataFrame) -> pd.Series:
    """Why each sample has no score, or one that cannot be relied on. It is empty for the others."""
    other = samples.get(OTHER_PROMPT, pd.Series(False, samples.index))
    caveats = np.select([other, samples.partial, samples.refused], [OTHER_PROMPT, PARTLY_SCORED, "refusal"], "")
    return samples.excluded.astype("str").fillna(pd.Series(caveats, samples.index, "str"))

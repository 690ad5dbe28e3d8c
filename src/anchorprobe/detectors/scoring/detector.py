"""A saved detector, applied to new questions. It needs no workflow and no gold answers."""

import copy
import logging
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Concatenate, NamedTuple, ParamSpec, Self, TypeVar

import numpy as np
import pandas as pd
import torch
from transformers import BatchEncoding, PreTrainedModel, PreTrainedTokenizerBase

from anchorprobe.answers.prompts import empty_prompt_ids, load_tokenizer
from anchorprobe.config.paths import DetectorPaths
from anchorprobe.config.validation import suggest
from anchorprobe.detectors.card import card
from anchorprobe.detectors.decision import Threshold
from anchorprobe.detectors.held_out import calibration_of, fitted_rows, threshold_of
from anchorprobe.detectors.method import DEFAULT_METHOD, Method, Weights, built_in_methods
from anchorprobe.detectors.saved import (
    Description,
    load_addition,
    load_detector,
    require_same_model,
    save_addition,
    save_detector,
)
from anchorprobe.detectors.scores import scores_of
from anchorprobe.detectors.scoring.arguments import Passages, Texts, labels, question_rows
from anchorprobe.detectors.scoring.long_answers import Claims, as_given, claim_samples, on_one_line
from anchorprobe.detectors.scoring.one_knockout import Knockout
from anchorprobe.detectors.scoring.scorer import RESULTS, Answers, Scorer, notes_of
from anchorprobe.detectors.scoring.watch import Asked, Watched
from anchorprobe.engine.core import Engine
from anchorprobe.engine.model.arithmetic import full_float32
from anchorprobe.engine.model.isolation import uncompiled
from anchorprobe.engine.model.loading import choose_device, load_model, resolve_dtype
from anchorprobe.engine.watching import Watcher
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import fetch, resolve
from anchorprobe.models.keys import describe_key
from anchorprobe.probes.probes import Probes
from anchorprobe.questions.groups import with_groups
from anchorprobe.runtime.plugins import defined_in, load_plugin
from anchorprobe.runtime.storage import StrPath, replacing

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")


def _in_turn(method: Callable[Concatenate["Detector", P], T]) -> Callable[Concatenate["Detector", P], T]:
    """One thread at a time, since calls share a tokenizer and remembered prompts, and `calibrate` changes weights."""

    @wraps(method)
    def locked(detector: "Detector", /, *arguments: P.args, **named: P.kwargs) -> T:
        with detector._lock:
            return method(detector, *arguments, **named)

    return locked


class _Offered(NamedTuple):
    method: Method
    weights: Weights
    plugin: str | None = None  # the digest of the one that fitted it


class Detector:
    """Estimates the probability that one language model's answers are wrong. Get one from `Detector.load`.

    Threads may share it, and may use its model themselves meanwhile. Their calls to it take turns.
    """

    def __init__(
        self, description: Description, weights: Weights, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase
    ) -> None:
        require_same_model(uncompiled(model), description, weights)
        tokenizer = copy.deepcopy(tokenizer)  # each call changes a tokenizer's padding and truncation for all threads
        if empty_prompt_ids(tokenizer, description.prompt) != description.empty_prompt_ids:
            raise AnchorprobeError(
                f"The tokenizer or its chat template gives other tokens than those of {description.model.id}, "
                "which this detector was trained on. Use that model's tokenizer."
            )
        self._about, self._weights, self._engine = description, weights, Engine(model)
        self._scorer, known = Scorer(description, weights, self._engine, tokenizer), built_in_methods()
        self._methods = {name: _Offered(known[name], weights) for name in description.methods if name in known}
        self._asked, self._lock = Asked(self._scorer), threading.RLock()

    @classmethod
    def load(
        cls,
        folder: StrPath,
        model: PreTrainedModel | StrPath | None = None,
        tokenizer: PreTrainedTokenizerBase | None = None,
        *,
        device: str = "auto",
        allow_extractor: bool = False,
        plugins: Iterable[StrPath] | StrPath = (),
    ) -> "Detector":
        """Open a saved detector, with the model that it was trained on.

        `model` is that model already loaded, or the folder or hub id where it is now. A detector whose spans come
        from an LLM sends text to that server, and so needs `allow_extractor`. `plugins` are the
        files or modules whose methods it should offer too; no other is ever imported.
        """
        paths = DetectorPaths(Path(folder).expanduser())
        about, weights = load_detector(paths)
        if (server := about.spans.extractor) and not allow_extractor:
            raise AnchorprobeError(
                f"This detector would send your questions, and {describe_key(server)}, to {server.url}. "
                "If you trust that server, pass allow_extractor=True or --allow-extractor."
            )
        added = _added_methods(paths, about, [plugins] if isinstance(plugins, str | os.PathLike) else plugins)
        if model is None or isinstance(model, str | os.PathLike):
            checkpoint = fetch(about.model if model is None else resolve(os.fspath(model), None))
            device, adapter = choose_device(device), checkpoint.adapter_folder
            model = load_model(
                checkpoint.folder, resolve_dtype(about.dtype, device), device, gradients=True, adapter=adapter
            )
        elif tokenizer is None:
            checkpoint = about.model if about.model.is_here else resolve(model.name_or_path or about.model.id, None)
        detector = cls(about, weights, model, load_tokenizer(checkpoint) if tokenizer is None else tokenizer)
        detector._methods |= added
        return detector

    @property
    def methods(self) -> list[str]:
        """The names of the methods that `score` can use. The first is its default."""
        return list(self._methods)

    @property
    def reads_passages(self) -> bool:
        """Whether it was trained on questions with passages, and so needs `contexts`."""
        return self._about.passages

    @_in_turn
    def score(
        self,
        questions: Iterable[str] | str,
        responses: Texts = None,
        *,
        method: str = DEFAULT_METHOD,
        subjects: Texts = None,
        properties: Texts = None,
        contexts: Passages = None,
        risk: float | None = None,
        confidence: float = 0.9,
    ) -> pd.DataFrame:
        """A row per question: `question`, `response`, `exact_answer`, `p_hallucination`, `p_q_anchored` and `note`.

        Where there is no response, the model answers. A row that cannot be scored has NaN, and the reason in `note`.
        Subjects and properties give E_Q as a dataset's columns do; only methods that cut or rerun the model use it.
        `contexts` has each question's passage, as a text or a list of texts, for a detector that `reads_passages`.
        With a `risk`, the column `accept` says whether an answer has no note and is within its `threshold`.
        """
        rows = question_rows(self.reads_passages, questions, responses, subjects, properties, contexts)
        return self._tabulate(rows, lambda key_words: self._scorer.blocks(rows, key_words), method, risk, confidence)

    @_in_turn
    def inputs(
        self,
        questions: Iterable[str] | str,
        *,
        subjects: Texts = None,
        properties: Texts = None,
        contexts: Passages = None,
    ) -> BatchEncoding:
        """The questions in the study's prompt, tokenized, padded on the left and on the model's device."""
        rows = question_rows(self.reads_passages, questions, None, subjects, properties, contexts)
        return self._asked.encode(rows)

    @contextmanager
    def watch(self, *, reader: bool = True) -> Iterator[Watched]:
        """Follow `model.generate(**detector.inputs(questions))` within the block, and change nothing in it.

        Without the `reader`, E_A is the whole answer, which saves running that model.
        """
        watcher = Watcher(self._engine.model, self._scorer.sites)
        with watcher.watching():
            yield Watched(self._asked, watcher, reader, self._tabulate, self._lock, self._engine.is_plain)

    @_in_turn
    def threshold(self, risk: float = 0.1, confidence: float = 0.9, *, method: str = DEFAULT_METHOD) -> Threshold:
        """The cut-off up to which, with that `confidence`, at most the share `risk` of answers is wrong.

        The promise is for questions like the held-out ones. If it cannot be made, the error names the lowest risk.
        """
        return threshold_of(method, self._offered(method).weights, risk, confidence)

    @_in_turn
    def calibrate(
        self,
        questions: Iterable[str],
        responses: Texts,
        correct: Iterable[object],
        *,
        subjects: Texts = None,
        properties: Texts = None,
        contexts: Passages = None,
    ) -> Self:
        """Fit every method's probabilities and thresholds to a few hundred labelled answers, in place.

        A third of them fit the probabilities, and the others are held out for `threshold`. No ranking changes.
        """
        rows = question_rows(self.reads_passages, questions, responses, subjects, properties, contexts)
        right = labels(correct, len(rows))
        kept, scores = [], {name: list[torch.Tensor]() for name in self._methods}
        for answers in self._scorer.blocks(rows[right.notna() & (rows.given != "")], needs_key_words=False):
            samples = answers.samples
            samples["excluded"] = notes_of(samples).replace("", None)  # a row with a note is never accepted
            if len(usable := samples[samples.excluded.isna()]):
                inputs = self._scorer.inputs(
                    answers, any("knockout" in one.method.needs for one in self._methods.values())
                )
                kept += list(usable.id)
                for name, (method, weights, _) in self._methods.items():
                    with full_float32():
                        scores[name].append(scores_of(method, weights, inputs))
        wrong = torch.tensor((~right[kept]).tolist(), dtype=torch.bool)
        groups = with_groups(rows).group[kept]
        fitted = fitted_rows(groups, wrong)
        for name, offered in self._methods.items():
            offered.weights.update(calibration_of(name, torch.cat(scores[name]), wrong, fitted, ~fitted, groups))
        self._about.trained_on["calibrated_on"] = len(kept)
        return self

    @_in_turn
    def save(self, folder: StrPath) -> None:
        """Write it to a new folder, as after `calibrate`. Of plugins' methods, those that were loaded go with it."""
        paths = DetectorPaths(Path(folder).expanduser())
        if paths.description().exists():
            raise AnchorprobeError(f"{paths.folder} holds a detector, which is left as it is. Give another folder.")
        save_detector(paths, self._about, self._weights)
        for name, (_, weights, plugin) in self._methods.items():
            if plugin:
                save_addition(paths, name, weights, load_detector(paths)[0], plugin)
        if f"{DEFAULT_METHOD}.held_out" in self._weights:
            with replacing(paths.card) as scratch:
                scratch.write_text(card(self._about, self._weights), encoding="utf-8")

    @_in_turn
    def claims(
        self, question: str, response: str, *, context: str | None = None, method: str = DEFAULT_METHOD
    ) -> Claims:
        """Score each name and number in a response of several sentences, as if it were a short answer."""
        chosen, weights, _ = self._offered(method)
        sample = self._sample(question, on_one_line(response), None, None, context, bool(chosen.needs), "scored")
        parts = claim_samples(sample)
        p = self._scorer.results(Answers(parts, nested=True), chosen, weights).p_hallucination if len(parts) else []
        given, spans = response or sample.response, list(zip(parts.start, parts.end, strict=True))
        rows = [(*span, given[slice(*span)]) for span in (as_given(spans, response) if response else spans)]
        table = pd.DataFrame(rows, columns=["start", "end", "text"])
        return Claims(given, table.assign(p_hallucination=np.array(p, dtype=float)))

    @_in_turn
    def knockout(
        self,
        question: str,
        response: str | None = None,
        *,
        subject: str | None = None,
        property: str | None = None,
        context: str | None = None,
    ) -> Knockout:
        """Cut attention to one question's key words, and see what each layer's probe makes of it."""
        sample = self._sample(question, response, subject, property, context, True, "knocked out")
        cuts: list[Sequence[int]] = [[], sample.question_tokens, sample.control_tokens]
        hidden = self._scorer.read_cut([(sample, cut) for cut in cuts])
        probes = Probes(self._weights["layers.weight"], self._weights["layers.bias"], math.nan)
        return Knockout.of(question, sample, *probes.logits(hidden).double().sigmoid().T.numpy())

    def _sample(
        self,
        question: str,
        response: str | None,
        subject: str | None,
        asked: str | None,
        context: str | None,
        key_words: bool,
        purpose: str,
    ) -> pd.Series:
        row = question_rows(self.reads_passages, [question], [response], [subject], [asked], context and [context])
        found = [answers.samples.iloc[0] for answers in self._scorer.blocks(row, key_words)]
        if pd.notna(reason := found[0].excluded if found else "no_question"):
            raise AnchorprobeError(f"This question cannot be {purpose}: {reason}. Try another.")
        return found[0]

    def _offered(self, method: str) -> _Offered:
        if method not in self.methods:
            raise AnchorprobeError(
                f"This detector has no method {method!r}. {suggest(method, self.methods)} For a plugin's method, pass "
                "plugins=[FILE] to Detector.load, or --plugin FILE."
            )
        return self._methods[method]

    def _tabulate(
        self,
        rows: pd.DataFrame,
        blocks: Callable[[bool], Iterable[Answers]],
        name: str,
        risk: float | None,
        confidence: float,
    ) -> pd.DataFrame:
        """The table of `score`. `blocks` is told whether the method needs key words."""
        method, weights, _ = self._offered(name)
        cutoff = None if risk is None else self.threshold(risk, confidence, method=name).cutoff
        scored = rows[["question"]].assign(response=rows.given, exact_answer="", p_hallucination=np.nan)
        scored = scored.assign(p_q_anchored=np.nan, note=pd.array(["no_question"] * len(rows), dtype="str"))
        for answers in blocks(bool(method.needs)):
            block = self._scorer.results(answers, method, weights)
            scored.loc[block.index, RESULTS] = block
        if cutoff is not None:
            scored["accept"] = ((scored.p_hallucination <= cutoff) & (scored.note == "")).astype(bool)
        return scored


def _added_methods(paths: DetectorPaths, about: Description, plugins: Iterable[StrPath]) -> dict[str, _Offered]:
    """Import the plugins, and return each of their saved methods that this detector has, with its weights."""
    added = {}
    for plugin in (load_plugin(os.fspath(name)) for name in plugins):
        own = [one for one in defined_in(plugin.module, Method) if one.score and one.name not in built_in_methods()]
        # One may have been switched off. If all are missing, loading them says why.
        for method in [one for one in own if paths.description(one.name).exists()] or own:
            addition, weights = load_addition(paths, method.name, about)
            if addition.plugin_sha256 != plugin.digest:
                log.warning(
                    "%s has changed since it fitted %s, whose scores may now be wrong.", plugin.name, method.name
                )
            added[method.name] = _Offered(method, weights, addition.plugin_sha256)
    return added

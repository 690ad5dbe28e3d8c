"""A saved detector, applied to new questions. It needs no workflow and no gold answers."""

import copy
import logging
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar

import numpy as np
import pandas as pd
import torch
from transformers import BatchEncoding, PreTrainedModel, PreTrainedTokenizerBase

from anchorprobe.answers.prompts import empty_prompt_ids, load_tokenizer
from anchorprobe.config.paths import DetectorPaths
from anchorprobe.config.validation import suggest
from anchorprobe.detectors.baseline_scores import fit_baselines, store_baselines
from anchorprobe.detectors.card import card
from anchorprobe.detectors.decision import Threshold
from anchorprobe.detectors.ground import fit_ground, is_familiar
from anchorprobe.detectors.held_out import calibration_of, fitted_rows, require_promise, threshold_of
from anchorprobe.detectors.method import Weights, built_in_methods
from anchorprobe.detectors.saved import Description, load_detector, save_addition, save_detector
from anchorprobe.detectors.scoring.arguments import Conversations, Passages, Texts, labels, question_rows
from anchorprobe.detectors.scoring.asked import Asked
from anchorprobe.detectors.scoring.base import BLOCK_ROWS, Answers, Scores, notes_of
from anchorprobe.detectors.scoring.batching import Batcher
from anchorprobe.detectors.scoring.claims import Claims
from anchorprobe.detectors.scoring.offered import Offered, added_methods
from anchorprobe.detectors.scoring.one_knockout import Knockout
from anchorprobe.detectors.scoring.scorer import Scorer
from anchorprobe.detectors.scoring.token_scorer import TokenScorer
from anchorprobe.detectors.scoring.watch import Watched
from anchorprobe.detectors.sharing import detector_folder, for_upload, upload, with_prompt
from anchorprobe.detectors.signature import require_same_model, warn_of_unchecked_config
from anchorprobe.engine.core import Engine
from anchorprobe.engine.model.isolation import uncompiled
from anchorprobe.engine.model.loading import choose_device
from anchorprobe.engine.watching import Watcher
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import fetch, resolve
from anchorprobe.models.here import room_here
from anchorprobe.models.keys import describe_key
from anchorprobe.models.placement import Offload
from anchorprobe.models.preflight import loaded_dtype
from anchorprobe.models.revisions import unpinned
from anchorprobe.models.weights import load_checkpoint
from anchorprobe.probes.probes import Probes
from anchorprobe.questions.groups import with_groups
from anchorprobe.runtime.storage import StrPath, digest, write_text

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")
_IF_CHANGED = (
    "Put them back, or train a detector for the model as it is now. If it still computes the same, give its folder "
    "with `model=` or --model"
)


def _in_turn(method: Callable[Concatenate["Detector", P], T]) -> Callable[Concatenate["Detector", P], T]:
    """One thread at a time, since calls share a tokenizer and remembered prompts, and `calibrate` changes weights."""

    @wraps(method)
    def locked(detector: "Detector", /, *arguments: P.args, **named: P.kwargs) -> T:
        with detector._lock:
            return method(detector, *arguments, **named)

    return locked


class _Request(NamedTuple):
    rows: pd.DataFrame
    method: str
    risk: float | None
    confidence: float


class Detector:
    """Estimates the probability that one language model's answers are wrong. Get one from `Detector.load`.

    Threads may share it, and may use its model themselves meanwhile. Calls of `score` that wait share a batch,
    and the others take turns.
    """

    def __init__(
        self, description: Description, weights: Weights, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase
    ) -> None:
        require_same_model(uncompiled(model), description, weights)
        tokenizer = copy.deepcopy(tokenizer)  # each call changes a tokenizer's padding and truncation for all threads
        ids = empty_prompt_ids(tokenizer, description.prompt)
        if digest(ids) != (description.prompt_sha256 or digest(description.empty_prompt_ids)):
            raise AnchorprobeError(
                f"The tokenizer or its chat template gives other tokens than those of {description.model.id}, "
                "which this detector was trained on. Use that model's tokenizer"
                + (", and the prompt that it was trained with." if description.prompt_sha256 else ".")
            )
        description = description.model_copy(update={"empty_prompt_ids": ids, "prompt_sha256": None})
        self._about, self._weights, self._engine = description, weights, Engine(model)
        scorer = TokenScorer if description.kind == "long" else Scorer
        self._scorer = scorer(description, weights, self._engine, tokenizer)
        known = built_in_methods(description.kind)
        self._methods = {name: Offered(known[name], weights) for name in description.methods if name in known}
        self._asked, self._lock = Asked(self._scorer), threading.RLock()
        self._batcher = Batcher[_Request, pd.DataFrame](self._lock, BLOCK_ROWS)

    @classmethod
    def load(
        cls,
        folder: StrPath,
        model: PreTrainedModel | StrPath | None = None,
        tokenizer: PreTrainedTokenizerBase | None = None,
        *,
        revision: str | None = None,
        prompt: Mapping[str, Any] | None = None,
        device: str = "auto",
        offload: Offload = "auto",
        allow_extractor: bool = False,
        plugins: Iterable[StrPath] | StrPath = (),
    ) -> "Detector":
        """Open a saved detector, with the model that it was trained on.

        `folder` may be a hub id, with a `revision`. `prompt` is for one that was uploaded without its own.
        `model` is that model already loaded, or the folder or hub id where it is now. A detector whose spans come
        from an LLM sends text to that server, and so needs `allow_extractor`. `plugins` are the
        files or modules whose methods it should offer too; no other is ever imported. The weights are offloaded if
        they do not fit the free memory, unless `offload` is True or False.
        """
        paths = DetectorPaths(detector_folder(folder, revision))
        about, weights = load_detector(paths)
        about = with_prompt(about, prompt)
        if (server := about.spans.extractor) and not allow_extractor:
            raise AnchorprobeError(
                f"This detector would send your questions, and {describe_key(server)}, to {server.url}. "
                "If you trust that server, pass allow_extractor=True or --allow-extractor."
            )
        added = added_methods(paths, about, [plugins] if isinstance(plugins, str | os.PathLike) else plugins)
        if model is None or isinstance(model, str | os.PathLike):
            checkpoint = fetch(about.model if model is None else resolve(os.fspath(model), None))
            if model is not None:
                warn_of_unchecked_config(checkpoint, about)
            dtype = loaded_dtype(checkpoint, about.dtype, device := choose_device(device))
            room = room_here(checkpoint, dtype, device, offload)
            model = load_checkpoint(checkpoint, dtype, device, _IF_CHANGED, gradients=True, room=room)
        elif offload != "auto":
            raise AnchorprobeError("`offload` cannot change a model that is loaded already. Give its folder instead.")
        elif tokenizer is None:
            name = model.name_or_path or about.model.id
            checkpoint = unpinned(about.model) if about.model.is_here else resolve(name, None)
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

    @property
    def scores_tokens(self) -> bool:
        """Whether it was trained on spans, and so reads every token of a response."""
        return self._about.kind == "long"

    def score(
        self,
        questions: Texts = None,
        responses: Texts = None,
        *,
        messages: Conversations | None = None,
        method: str | None = None,
        subjects: Texts = None,
        properties: Texts = None,
        contexts: Passages = None,
        risk: float | None = None,
        confidence: float = 0.9,
    ) -> pd.DataFrame:
        """A row per question: `question`, `response`, `exact_answer`, `p_hallucination`, `p_q_anchored` and `note`.

        Without `responses`, or where a list of them has None, the model answers. A row that cannot be scored, such as
        one whose response is empty or NaN, has NaN, and the reason in `note`. One that is unlike the training rows
        keeps its score, and has the note `unfamiliar`.
        `p_token_min` is the model's own probability of the answer's least likely token.
        `messages` are whole conversations, in the place of questions and responses.
        Subjects and properties give E_Q as a dataset's columns do; only methods that cut or rerun the model use it.
        `contexts` has each question's passage, as a text or a list of texts, for a detector that `reads_passages`.
        With a `risk`, the column `accept` says whether an answer has no note and is within its `threshold`.
        A detector that `scores_tokens` adds `spans`: the [start, end] of what it flags in the response.
        """
        with self._batcher.expecting():
            rows = self._rows(questions, responses, subjects, properties, contexts, messages)
        request = _Request(rows, self._offered(method).method.name, risk, confidence)
        # An extractor's warnings count the rows of a batch, so those must all be one caller's.
        kind = object() if self._about.spans.extractor else (request.method, list(rows.columns))
        return self._batcher.run(self._score_together, request, kind, len(rows))

    @_in_turn
    def inputs(
        self,
        questions: Texts = None,
        *,
        messages: Conversations | None = None,
        subjects: Texts = None,
        properties: Texts = None,
        contexts: Passages = None,
    ) -> BatchEncoding:
        """The questions in the study's prompt, tokenized, padded on the left and on the model's device."""
        rows = self._rows(questions, None, subjects, properties, contexts, messages)
        if replied := rows.given.ne("").sum():
            log.warning(
                "Warning: %d conversations end with a reply, which is left out so that the model writes one.", replied
            )
        return self._asked.encode(rows.assign(given="").drop(columns=["written", "unscorable"]))

    @contextmanager
    def watch(self, *, reader: bool = True) -> Iterator[Watched]:
        """Follow `model.generate` within the block, and change nothing in it.

        Without the `reader`, E_A is the whole answer, which saves running that model.
        """
        watcher = Watcher(self._engine.model, self._scorer.sites, self._about.token_layers or None)
        watched = Watched(self._asked, watcher, reader, self._tabulate, self._lock, self._engine.is_plain)
        with watcher.watching():
            yield watched
        watched._finish_streams()

    @_in_turn
    def threshold(self, risk: float = 0.1, confidence: float = 0.9, *, method: str | None = None) -> Threshold:
        """The cut-off up to which, with that `confidence`, at most the share `risk` of answers is wrong.

        The promise is for questions like the held-out ones. If it cannot be made, the error names the lowest risk.
        """
        chosen, weights, plugin = self._offered(method)
        if plugin:  # which may have been added to a detector that has no ground
            require_promise(self.methods[0], self._weights)
        return threshold_of(chosen.name, weights, risk, confidence)

    @_in_turn
    def calibrate(
        self,
        questions: Texts = None,
        responses: Texts = None,
        correct: Iterable[object] = (),
        *,
        messages: Conversations | None = None,
        subjects: Texts = None,
        properties: Texts = None,
        contexts: Passages = None,
    ) -> Self:
        """Fit every method's probabilities and thresholds to a few hundred labelled answers, in place.

        A third of them fit the probabilities, and the others are held out for `threshold`. No ranking changes.
        From then on, a row is `unfamiliar` if it is unlike these.
        """
        rows = self._rows(questions, responses, subjects, properties, contexts, messages)
        right = labels(correct, len(rows))
        kept, found = [], list[Scores]()
        for answers in self._scorer.blocks(rows[right.notna() & (rows.given != "")], key_words=False):
            samples = answers.samples
            samples["excluded"] = notes_of(samples).replace("", None)  # a row with a note is never accepted
            if len(usable := samples[samples.excluded.isna()]):
                kept += list(usable.id)
                found.append(self._scorer.scores(answers, [one[:2] for one in self._methods.values()]))
        wrong = torch.tensor((~right[kept]).tolist(), dtype=torch.bool)
        groups = with_groups(rows).group[kept]
        fitted = fitted_rows(groups, wrong)
        views = {name: torch.cat([block.views[name] for block in found]) for name in found[0].views}
        self._weights.update(fit_ground(views, fitted, ~fitted))
        familiar = is_familiar(self._weights, views)
        for number, (name, offered) in enumerate(self._methods.items()):
            scores = torch.cat([block.by_method[number] for block in found])
            offered.weights.update(calibration_of(name, scores, wrong, fitted, ~fitted, groups, familiar))
        least = np.concatenate([block.columns["p_token_min"] for block in found])[held_out := ~fitted.numpy()]
        texts = rows.loc[kept].assign(response=rows.given)
        store_baselines(self._weights, fit_baselines(texts, wrong.numpy(), ~held_out, held_out, least))
        self._about.trained_on["calibrated_on"] = len(kept)
        return self

    @_in_turn
    def save(self, folder: StrPath) -> None:
        """Write it to a new folder, as after `calibrate`. Of plugins' methods, those that were loaded go with it."""
        paths = DetectorPaths(Path(folder).expanduser())
        if paths.description().exists():
            raise AnchorprobeError(f"{paths.folder} holds a detector, which is left as it is. Give another folder.")
        self._write(paths, self._about)

    @_in_turn
    def push_to_hub(
        self, repo_id: str, *, private: bool = True, include_prompt: bool = False, token: str | None = None
    ) -> str:
        """Upload it with its card, and return the commit, which `load` takes as its `revision`.

        No question, answer, dataset's name or path is uploaded. A prompt of your own is only with `include_prompt`.
        """
        about = for_upload(self._about, include_prompt)
        return upload(repo_id, lambda folder: self._write(DetectorPaths(folder), about), private, token)

    @_in_turn
    def claims(
        self,
        question: str | None = None,
        response: str | None = None,
        *,
        messages: Sequence[Mapping[str, Any]] | None = None,
        context: str | list[str] | None = None,
        method: str | None = None,
    ) -> Claims:
        """Score the parts of one response, or of the reply that ends one conversation.

        They are runs of words if the detector `scores_tokens`. Otherwise they are its names and numbers, each scored as
        if it were a short answer.
        """
        chosen, weights, _ = self._offered(method)
        asked, given = (None if one is None else [one] for one in (question, response))
        row = self._rows(
            asked, given, None, None, [context] if context else None, None if messages is None else [messages]
        )
        return self._scorer.claims(row, chosen, weights)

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
        if not isinstance(self._scorer, Scorer):
            raise AnchorprobeError("This detector has no probe by layer. `claims(…).tokens` has each token's ΔP.")
        given = None if response is None else [response]
        row = self._rows([question], given, [subject], [property], [context] if context else None, None)
        sample = self._scorer.one(row, True, "knocked out").samples.iloc[0]
        cuts: list[Sequence[int]] = [[], sample.question_tokens, sample.control_tokens]
        hidden = self._scorer.read_cut([(sample, cut) for cut in cuts])
        probes = Probes(self._weights["layers.weight"], self._weights["layers.bias"], math.nan)
        return Knockout.of(question, sample, *probes.logits(hidden).double().sigmoid().T.numpy())

    def _write(self, paths: DetectorPaths, about: Description) -> None:
        save_detector(paths, about, self._weights)
        for name, (_, weights, plugin) in self._methods.items():
            if plugin:
                save_addition(paths, name, weights, load_detector(paths)[0], plugin)
        write_text(paths.card, card(about, self._weights))

    def _rows(self, *given: Any) -> pd.DataFrame:
        return question_rows(self.reads_passages, *given)

    def _offered(self, method: str | None) -> Offered:
        method = self.methods[0] if method is None else method
        if method not in self.methods:
            raise AnchorprobeError(
                f"This detector has no method {method!r}. {suggest(method, self.methods)} For a plugin's method, pass "
                "plugins=[FILE] to Detector.load, or --plugin FILE."
            )
        return self._methods[method]

    def _score_together(self, requests: list[_Request]) -> list[pd.DataFrame]:
        """The table of each. They have one method and the same columns."""
        cutoffs = [self._cutoff(one.method, one.risk, one.confidence) for one in requests]
        rows = pd.concat([one.rows for one in requests], ignore_index=True).assign(id=lambda rows: rows.index)
        scored = self._scored(rows, partial(self._scorer.blocks, rows), requests[0].method)
        ends = pairwise(accumulate((len(one.rows) for one in requests), initial=0))
        tables = (scored[start:end].reset_index(drop=True) for start, end in ends)
        return list(map(_decided, tables, cutoffs))

    def _tabulate(
        self,
        rows: pd.DataFrame,
        blocks: Callable[[bool], Iterable[Answers]],
        name: str | None,
        risk: float | None,
        confidence: float,
    ) -> pd.DataFrame:
        """The table of `score`, for `Watched`."""
        cutoff = self._cutoff(name, risk, confidence)
        return _decided(self._scored(rows, blocks, name), cutoff)

    def _cutoff(self, name: str | None, risk: float | None, confidence: float) -> float | None:
        return None if risk is None else self.threshold(risk, confidence, method=name).cutoff

    def _scored(
        self, rows: pd.DataFrame, blocks: Callable[[bool], Iterable[Answers]], name: str | None
    ) -> pd.DataFrame:
        """`blocks` is told whether the method needs key words."""
        method, weights, _ = self._offered(name)
        scored = rows[["question"]].assign(response=rows.given, exact_answer="", **self._scorer.columns)
        for answers in blocks(bool(method.needs)):
            block = self._scorer.results(answers, method, weights)
            scored.loc[block.index, block.columns] = block
        return scored


def _decided(scored: pd.DataFrame, cutoff: float | None) -> pd.DataFrame:
    if cutoff is None:
        return scored
    return scored.assign(accept=((scored.p_hallucination <= cutoff) & (scored.note == "")).astype(bool))

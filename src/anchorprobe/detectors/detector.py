"""A saved detector, applied to new questions. It needs no workflow and no gold answers."""

import logging
import math
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from anchorprobe.activations.untouched import untouched
from anchorprobe.answers.generate import with_answers
from anchorprobe.answers.prompts import empty_prompt_ids, load_tokenizer, tokenize_prompts
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.config.paths import DetectorPaths
from anchorprobe.config.validation import suggest
from anchorprobe.detectors.calibration import calibrated
from anchorprobe.detectors.inputs import COLUMNS, KNOCKOUT, POSITIONS, Inputs, confidence, scores_of
from anchorprobe.detectors.method import DEFAULT_METHOD, Method, Weights, built_in_methods
from anchorprobe.detectors.one_knockout import Knockout
from anchorprobe.detectors.saved import Description, load_addition, load_detector, require_same_model
from anchorprobe.engine.arithmetic import full_float32
from anchorprobe.engine.core import Engine
from anchorprobe.engine.loading import choose_device, load_model, resolve_dtype
from anchorprobe.engine.selfcheck import check_engine
from anchorprobe.engine.trace import Trace
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.matching import is_refusal
from anchorprobe.models.checkpoints import fetch, resolve
from anchorprobe.probes.probes import Probes
from anchorprobe.questions.fields import clean_text, passage
from anchorprobe.runtime.plugins import defined_in, load_plugin
from anchorprobe.runtime.storage import StrPath
from anchorprobe.spans.answer import Reader
from anchorprobe.spans.exact_tokens import find_exact_tokens
from anchorprobe.spans.positions import Sample, probed_position

log = logging.getLogger(__name__)

BLOCK_BYTES, BLOCK_ROWS = 2**28, 256  # bound the activations that are held at once
Texts = Iterable[str | None] | str | None
Passages = Iterable[str | list[str] | None] | str | None


class Detector:
    """Estimates the probability that one language model's answers are wrong. Get one from `Detector.load`."""

    def __init__(
        self, description: Description, weights: Weights, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase
    ) -> None:
        require_same_model(model, description, weights)
        if empty_prompt_ids(tokenizer, description.prompt) != description.empty_prompt_ids:
            raise AnchorprobeError(
                f"The tokenizer or its chat template gives other tokens than those of {description.model.id}, "
                "which this detector was trained on. Use that model's tokenizer."
            )
        self._about, self._weights, self._tokenizer, self._engine = description, weights, tokenizer, Engine(model)
        known = built_in_methods()
        self._methods = {name: (known[name], weights) for name in description.methods if name in known}
        check_engine(self._engine)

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
        from an LLM sends text and a key to that server, and so needs `allow_extractor`. `plugins` are the
        files or modules whose methods it should offer too; no other is ever imported.
        """
        paths = DetectorPaths(Path(folder).expanduser())
        about, weights = load_detector(paths)
        if (server := about.spans.extractor) and not allow_extractor:
            raise AnchorprobeError(
                f"This detector would send your questions, and the key in {server.key_variable}, to {server.url}. "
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

    def score(
        self,
        questions: Iterable[str] | str,
        responses: Texts = None,
        *,
        method: str = DEFAULT_METHOD,
        subjects: Texts = None,
        properties: Texts = None,
        contexts: Passages = None,
    ) -> pd.DataFrame:
        """A row per question: `question`, `response`, `exact_answer`, `p_hallucination`, `p_q_anchored` and `note`.

        Where there is no response, the model answers. A row that cannot be scored has NaN, and the reason in `note`.
        Subjects and properties give E_Q as a dataset's columns do; only methods that cut or rerun the model use it.
        `contexts` has each question's passage, as a text or a list of texts, for a detector that `reads_passages`.
        """
        if method not in self.methods:
            raise AnchorprobeError(
                f"This detector has no method {method!r}. {suggest(method, self.methods)} For a plugin's method, pass "
                "plugins=[FILE] to Detector.load, or --plugin FILE."
            )
        rows = self._with_passages(_table(questions, responses, subjects, properties), contexts)
        scored = rows[["question"]].assign(response=rows.given, exact_answer="", p_hallucination=np.nan)
        scored = scored.assign(p_q_anchored=np.nan, note=pd.array(["no_question"] * len(rows), dtype="str"))
        model, asked = self._about.model, rows[rows.question != ""]
        row_bytes = 4 * model.layers * model.width * len(POSITIONS) * len(self._sites)
        step = max(1, min(BLOCK_ROWS, BLOCK_BYTES // row_bytes))
        for first in range(0, len(asked), step):
            with full_float32():
                block = self._score_block(asked[first : first + step].reset_index(drop=True), method)
            scored.loc[block.id, scored.columns[1:]] = block[scored.columns[1:]].set_axis(block.id)
        return scored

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
        row = _table([question], [response], [subject], [property])
        sample = self._samples(self._with_passages(row, context and [context]), needs_key_words=True).iloc[0]
        if pd.notna(sample.excluded):
            raise AnchorprobeError(f"This question cannot be knocked out: {sample.excluded}. Try another.")
        cuts: list[Sequence[int]] = [[], sample.question_tokens, sample.control_tokens]
        hidden = self._read_cut([(sample, cut) for cut in cuts])
        probes = Probes(self._weights["layers.weight"], self._weights["layers.bias"], math.nan)
        return Knockout.of(question, sample, *probes.logits(hidden).double().sigmoid().T.numpy())

    def _with_passages(self, rows: pd.DataFrame, contexts: Passages) -> pd.DataFrame:
        """Its probabilities would mean nothing for another kind of prompt than it was trained on."""
        if contexts is None and self.reads_passages:
            raise AnchorprobeError(
                "This detector was trained on questions with passages. Give them as `contexts`, or in a column context."
            )
        if contexts is None:
            return rows
        if not self.reads_passages:
            raise AnchorprobeError(
                "This detector was trained without passages. Leave them out, or train one with them."
            )
        texts = _texts(contexts, passage)
        if len(texts) != len(rows):
            raise AnchorprobeError(f"There are {len(rows)} questions and {len(texts)} passages. Give one for each.")
        return rows.assign(context=texts)

    def _samples(self, rows: pd.DataFrame, needs_key_words: bool) -> pd.DataFrame:
        """The rows with their answers and exact tokens, as the study would have made them."""
        about = self._about
        prompts = tokenize_prompts(rows, self._tokenizer, about.prompt, about.model.max_positions, scoring=True)
        form = ResponseFormat.of(prompts, self._tokenizer, frozenset(about.end_ids))
        answers = with_answers(
            prompts, form, lambda ids: self._engine.generate(ids, about.prompt.answer_budget, form.finished)
        )
        samples = find_exact_tokens(answers, about.spans, self._reader, about.seed, None)
        return samples if needs_key_words else samples.assign(excluded=answers.excluded)

    def _score_block(self, rows: pd.DataFrame, name: str) -> pd.DataFrame:
        method, weights = self._methods[name]
        samples = self._samples(rows, needs_key_words=bool(method.needs))
        notes = samples.excluded.fillna(samples.response.map(is_refusal).map({True: "refusal", False: ""}))
        samples = samples.assign(note=notes, question=rows.question, p_hallucination=np.nan, p_q_anchored=np.nan)
        if len(kept := samples[samples.excluded.isna()]):
            inputs = self._inputs(kept.reset_index(drop=True), "knockout" in method.needs)
            p = calibrated(scores_of(method, weights, inputs), weights[f"{name}.calibration"])
            samples.loc[kept.index, "p_hallucination"] = p.numpy()
            samples.loc[kept.index, "p_q_anchored"] = inputs.logits(self._weights["gate"]).sigmoid().double().numpy()
        return samples

    def _inputs(self, samples: pd.DataFrame, knockout: bool) -> Inputs:
        """Run the model on the samples, and with E_Q cut as well if `knockout`."""
        about = self._about
        traces, guesses = zip(*map(untouched, samples.itertuples()), strict=True)
        hidden, ratings = self._engine.read_and_rate(traces, self._sites, guesses)
        views = {f"{site}.{name}": hidden[site][:, :, slot] for site in hidden for slot, name in enumerate(POSITIONS)}
        if knockout:
            views[KNOCKOUT] = self._read_cut([(row, row.question_tokens) for row in samples.itertuples()])
        return Inputs(
            samples=samples[COLUMNS],
            site=about.site,
            token=about.token,
            layer=about.layer,
            layers=about.model.layers,
            sites=self._sites,
            main=views[f"{about.site}.{about.token}"][about.layer].float(),
            confidence=confidence(ratings),
            read_view=lambda name, layers: [views[name][layers].float()],
            load_engine=lambda: self._engine,
        )

    def _read_cut(self, cuts: list[tuple[Sample, Sequence[int]]]) -> Tensor:
        """[layers, cuts, width] at the plain probe's site and token, for each sample and the positions to cut."""
        about = self._about
        traces = [
            Trace(row.input_ids, [probed_position(row, about.token)], cut, about.renormalise) for row, cut in cuts
        ]
        return self._engine.read(traces, [about.site])[about.site][:, :, 0]

    @cached_property
    def _sites(self) -> list[str]:
        """Those that the study probed. The combined method has stored a centre for each of their views."""
        return sorted({name.split(".")[1] for name in self._weights if name.startswith("centre.")} - {KNOCKOUT})

    @cached_property
    def _reader(self) -> Reader | None:
        return Reader(fetch(self._about.reader)) if self._about.reader else None


def _added_methods(
    paths: DetectorPaths, about: Description, plugins: Iterable[StrPath]
) -> dict[str, tuple[Method, Weights]]:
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
            added[method.name] = method, weights
    return added


def _table(questions: Iterable[str] | str, responses: Texts, subjects: Texts, properties: Texts) -> pd.DataFrame:
    columns = {"question": _texts(questions)}
    count = len(columns["question"])
    for name, given in [("response", responses), ("subject", subjects), ("property", properties)]:
        columns[name] = [""] * count if given is None else _texts(given)
        if len(columns[name]) != count:
            raise AnchorprobeError(
                f"There are {count} questions and {len(columns[name])} of {name}. Give one for each."
            )
    return pd.DataFrame(columns, dtype="str").rename(columns={"response": "given"}).assign(id=range(count))


def _text(value: object) -> str:
    return clean_text(value, "text")


def _texts(given: Iterable[object] | str, read: Callable[[object], str] = _text) -> list[str]:
    if isinstance(given, pd.DataFrame | dict):  # which would give the names of its columns
        raise AnchorprobeError('Give one column, as in table["question"], and not the whole table.')
    try:
        values = [given] if isinstance(given, str) else given
        values = (value.tolist() if isinstance(value, np.ndarray) else value for value in values)
        return [read(None if pd.isna(value) is True else value) for value in values]
    except (TypeError, ValueError) as error:
        raise AnchorprobeError(f"Give a string for each row: {error}.") from None

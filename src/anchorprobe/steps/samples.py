"""The steps from a dataset's questions to one model's labelled samples."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd

from anchorprobe.answers.supplied import has_reasoning, split_reasoning
from anchorprobe.config.options import Dtype, Kind, LabelOptions, Site, SpanOptions
from anchorprobe.config.paths import (
    FREE_FORM,
    Wildcards,
)
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.config.validation import added_later
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.corrections import read_corrections
from anchorprobe.labels.gaps import cut_off_after_thought, gap_cause
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.runtime.fitting import fitting_device
from anchorprobe.runtime.progress import notices
from anchorprobe.runtime.storage import (
    column_names,
    read_json,
    read_notes,
    read_table,
    write_json,
    write_table,
)
from anchorprobe.steps.activations import untouched_pass
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.study.costs import START_SECONDS, Cost, Load
from anchorprobe.study.study import Study
from anchorprobe.tables.describe import describe_accuracy, describe_gap

if TYPE_CHECKING:
    from anchorprobe.spans.answer import Reader

log = logging.getLogger(__name__)

CHAT_VERSION = 2  # of how a judge's or extractor's replies are read

EMPTY_THINK_BLOCK = 20  # characters


class TokenizePrompts(Step):
    name, not_in_stamp = "prompts", frozenset(["answers_anew", "detectors"])

    prompt: PromptOptions
    answers_anew: bool = False  # even where the dataset has responses. The job's name says so
    detectors: bool = False  # whether the study has any

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(
            prompt=study.prompt_for(wildcards.model, wildcards.dataset),
            answers_anew=wildcards.setup == FREE_FORM,
            detectors=bool(study.detectors),
        )

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return Cost(0.002 * load.rows)

    @property
    def identity(self) -> object:
        return super().identity, self.answers_anew

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.answers.prompts import load_tokenizer, passage_problem, tokenize_prompts
        from anchorprobe.answers.thinking import thinking_problem

        model, questions = Checkpoint.load(inputs.model), read_table(inputs.questions)
        questions = questions.drop(columns=questions.attrs.get("others", []))  # one may give the answer away
        if self.answers_anew:
            questions = questions.drop(columns="given", errors="ignore")
        if warning := passage_problem(questions, self.prompt, job.wildcards.dataset):
            log.warning(warning)
        tokenizer = load_tokenizer(model)
        warning = thinking_problem(tokenizer, self.prompt, job.wildcards.model, self.detectors)
        if warning and not self.answers_anew:  # that set-up turns thinking off itself
            log.warning(warning)
        prompts = tokenize_prompts(questions, tokenizer, self.prompt, model.max_positions)
        write_table(outputs.prompts, prompts)


class Generate(Step):
    """Beside the answers it keeps two by-products: the untouched pass, and the spans that it needed for that.

    Either may be incomplete, or made for other sites or another reader. The jobs that read them compute the rest.
    """

    name, not_in_shard_names = "generate", frozenset(["dtype", "max_new_tokens"])
    not_in_stamp = frozenset(["recorded_sites"])

    dtype: Dtype
    max_new_tokens: int
    recorded_sites: list[Site] | None = None  # None if an LLM finds E_A, so that no token is known to be needed

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(
            dtype=study.models[wildcards.model].dtype,
            max_new_tokens=study.prompt_for(wildcards.model, wildcards.dataset).answer_budget,
            recorded_sites=None if study.spans.answer == "llm" else sorted(study.probe.sites),
        )

    @classmethod
    def cost(cls, load: Load) -> Cost:
        study = load.study
        host = START_SECONDS / len(study.datasets) + 0.007 * load.numbers * len(study.probe.sites)
        stored, budget = (
            load.vector_gb * load.positions * len(study.probe.sites),
            study.prompt_for(load.job.model).answer_budget,
        )
        return Cost(host, passes=load.one_pass, stored_gb=stored, decoded=budget)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.activations.recording import GenerationRecorder
        from anchorprobe.answers.generate import generate_answers

        prompts, reader = read_table(inputs.prompts), reader_of(inputs)
        session, folder = job.session(inputs.model, self.dtype, decoding=True), outputs.untouched.with_suffix("")
        untouched = untouched_pass(session, self.recorded_sites or [], folder)
        recorder = GenerationRecorder(untouched, prompts, self.max_new_tokens, reader)
        recording = recorder if self.recorded_sites and recorder.rows_at_once else None
        answers = generate_answers(prompts, session, self.max_new_tokens, job.shards, recording)
        write_table(outputs.answers, answers)
        if reader and reader.device != "cpu":  # the next job has no GPU
            recorder.find(list(zip(answers.question, answers.response, strict=True)))
        write_json(outputs.untouched, list_shards(folder))
        spans = [[*pair, *span] for pair, span in recorder.spans.items()]
        write_json(outputs.reader_spans, {"reader": reader and reader.identity, "spans": spans})

    @classmethod
    def by_products(cls, outputs: Files) -> list[Path]:
        return [cls.shard_folder(outputs), outputs.untouched.with_suffix("")]

    def freeable(self, outputs: Files) -> list[Path]:
        return [outputs.untouched.with_suffix("")]

    def changed_outside(self, outputs: Files) -> bool:
        """Answers that were stored without the column `reasoning` may have lost theirs, or its echo.

        Those of a 4-bit model that lack the note `compute_dtype` may not have been computed in their `dtype`.
        """
        with suppress(AnchorprobeError, OSError):
            if (notes := read_notes(outputs.answers)).get("quantisation") and "compute_dtype" not in notes:
                is_local = Path(notes["model_id"]).expanduser().is_dir()
                model = Checkpoint(notes["model_id"], notes["revision"], is_local, 0, 0, 0, None)
                if model.states_other_dtype(notes["dtype"]):
                    return True
            if "reasoning" not in column_names(outputs.answers):
                answers = read_table(outputs.answers).query("excluded.isna()")
                supplied = any(has_reasoning(split_reasoning(given)[0]) for given in answers.get("given", []))
                return supplied or any(offsets[0][0] < -EMPTY_THINK_BLOCK for offsets in answers.answer_offsets)
        return False


def list_shards(folder: Path) -> dict[str, list[str]]:
    """The contents of a run's untouched.json."""
    return {"shards": sorted(f"{folder.name}/{path.name}" for path in folder.glob("shard-*.safetensors"))}


class FindExactTokens(Step):
    name, not_in_shard_names = "exact_tokens", frozenset(["spans", "seed"])

    spans: SpanOptions
    seed: int

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        # Which reader it is comes from an input.
        return cls(spans=SpanOptions(**study.spans.model_dump(exclude={"reader", "reader_revision"})), seed=study.seed)

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return Cost(0.0015 * load.rows)

    def versions(self) -> dict[str, int]:
        return super().versions() | ({"chat": CHAT_VERSION} if self.spans.extractor else {})

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.spans.exact_tokens import find_exact_tokens

        answers, reader, earlier = read_table(inputs.answers), reader_of(inputs), read_json(inputs.reader_spans)
        spans = earlier["spans"] if reader and earlier["reader"] == reader.identity else []
        known = {(question, response): (start, end) for question, response, start, end in spans}
        found = find_exact_tokens(answers, self.spans, reader, self.seed, job.shards, job.paths.replies, known)
        write_table(outputs.spans, found)


class Label(Step):
    name, version = "label", 3
    not_in_shard_names = frozenset(["labels", "kind", "corrections"])

    labels: LabelOptions
    kind: Kind | None = added_later()
    corrections: dict[str, bool] | None = added_later()

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(
            labels=study.labels.model_copy(update={"corrections": None}),  # what counts is the file's contents
            kind=study.datasets[wildcards.dataset].kind,
            corrections=read_corrections(study.labels.corrections) or None,
        )

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return Cost(0.0015 * load.rows)

    def versions(self) -> dict[str, int]:
        return super().versions() | ({"chat": CHAT_VERSION} if self.labels.judge else {})

    def graded(self, answers: pd.DataFrame, inputs: Files, job: Job) -> pd.DataFrame:
        """The job's questions, joined with the `answers` and their labels."""
        from anchorprobe.labels.samples import label_samples

        def entails(pairs: list[tuple[str, str]]) -> list[float]:
            from anchorprobe.models.entailment import entailment

            grader = Checkpoint.load(inputs.grader[0])
            return job.shards.map(pairs, partial(entailment, grader), [grader.id, grader.revision])

        questions, second_look = read_table(inputs.questions), entails if self.labels.entailment else None
        return label_samples(
            questions, answers, self.labels, job.paths.replies, self.kind, self.corrections, second_look
        )

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        samples = self.graded(read_table(inputs.spans), inputs, job)
        write_table(outputs.samples, samples)
        if warning := cut_off_after_thought(samples):
            log.warning(warning)
        if cause := gap_cause(samples):
            log.warning(
                "Warning: %s", describe_gap(job.wildcards.model, job.wildcards.dataset + job.wildcards.setup, cause)
            )
        else:
            notices.info(describe_accuracy(samples))


def reader_of(inputs: Files) -> "Reader | None":
    from anchorprobe.spans.answer import Reader

    return Reader(Checkpoint.load(inputs.reader[0]), fitting_device()) if inputs.reader else None

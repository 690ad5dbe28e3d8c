"""The steps from a dataset's questions to one model's labelled samples."""

import logging
from functools import partial
from pathlib import Path
from typing import Self

import pandas as pd

from anchorprobe.config.options import Dtype, Kind, LabelOptions, PromptOptions, SpanOptions
from anchorprobe.config.paths import FREE_FORM, GRADER, READER
from anchorprobe.config.validation import added_later
from anchorprobe.labels.corrections import read_corrections
from anchorprobe.labels.gaps import gap_cause
from anchorprobe.labels.refusals import is_refusal
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.runtime.progress import notices
from anchorprobe.runtime.shards import Shards
from anchorprobe.runtime.storage import read_notes, read_table, write_table
from anchorprobe.steps.rechecks import RULES_REVISION, corrected_since
from anchorprobe.steps.sources import Questions, ResolveModel, loadable
from anchorprobe.steps.step import Job, Outputs, Place, Step, Task
from anchorprobe.study.study import Study
from anchorprobe.tables.describe import describe_accuracy, describe_gap

log = logging.getLogger(__name__)


class Prompts(Step):
    name = "prompts"

    prompt: PromptOptions

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        return cls(prompt=study.prompt_for(at.model, at.dataset))

    def needs(self, at: Place) -> list[Task]:
        return [_questions(at), ResolveModel.task(at)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"prompts": at.run.prompts}

    def run(self, job: Job) -> None:
        from anchorprobe.answers.prompts import load_tokenizer, passage_problem, tokenize_prompts

        at = job.at
        model, questions = Checkpoint.load(at.paths.checkpoint(at.model)), read_table(*_questions(at).files)
        questions = questions.drop(columns=questions.attrs.get("others", []))  # one may give the answer away
        if at.dataset.endswith(FREE_FORM):  # the model answers anew
            questions = questions.drop(columns="given", errors="ignore")
        if warning := passage_problem(questions, self.prompt, at.dataset):
            log.warning(warning)
        write_table(
            at.run.prompts, tokenize_prompts(questions, load_tokenizer(model), self.prompt, model.max_positions)
        )


class Generate(Step):
    name, not_in_shard_names = "generate", frozenset(["dtype", "max_new_tokens"])

    dtype: Dtype
    max_new_tokens: int

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        return cls(
            dtype=study.models[at.model].dtype, max_new_tokens=study.prompt_for(at.model, at.dataset).answer_budget
        )

    def needs(self, at: Place) -> list[Task]:
        return [Prompts.task(at), *loadable(at)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"answers": at.run.answers}

    def run(self, job: Job) -> None:
        from anchorprobe.activations.on_the_way import OnTheWay
        from anchorprobe.answers.generate import generate_answers
        from anchorprobe.spans.answer import Reader
        from anchorprobe.steps.knockout import untouched_pass

        at = job.at
        reader = Reader(Checkpoint.load(at.paths.checkpoint(READER))) if job.answer_spans == "reader" else None
        prompts, session = read_table(at.run.prompts), job.session(decoding=True, dtype=self.dtype)
        ahead = OnTheWay(untouched_pass(at, session), prompts, self.max_new_tokens, reader)
        answering = ahead.answer if ahead.possible and job.answer_spans != "llm" else None
        answers = generate_answers(prompts, session, self.max_new_tokens, job.shards, answering)
        ahead.hand_on_spans(answers, self._span_shards(job))
        write_table(at.run.answers, answers, rules=RULES_REVISION)

    def changed_outside(self, at: Place) -> bool:
        def is_same() -> bool:
            notes = read_notes(at.run.answers)
            if not (notes.get("own_responses") and notes["style"] == "chat"):
                return True
            from anchorprobe.answers.generate import response_format

            answers = read_table(at.run.answers)
            form = response_format(Checkpoint.load(at.paths.checkpoint(at.model)), answers)
            supplied = answers[answers.excluded.isna() & (answers.given != "")]
            return all(form.given(row.given).ids == list(row.answer_ids) for row in supplied.itertuples())

        return corrected_since(at.paths, at.run.answers, is_same)

    def also_reads(self, job: Job) -> list[Path]:
        return [job.at.paths.checkpoint(READER), self._span_shards(job).folder]

    def _span_shards(self, job: Job) -> Shards:
        return ExactTokens(spans=SpanOptions(), seed=0).shards(job.at)


class ExactTokens(Step):
    name, not_in_shard_names = "exact_tokens", frozenset(["spans", "seed"])

    spans: SpanOptions
    seed: int

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        # Which reader it is comes from an input.
        return cls(spans=SpanOptions(**study.spans.model_dump(exclude={"reader", "reader_revision"})), seed=study.seed)

    def needs(self, at: Place) -> list[Task]:
        return [Generate.task(at), *reader_tasks(at, self.spans)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"spans": at.run.spans}

    def run(self, job: Job) -> None:
        from anchorprobe.spans.answer import Reader
        from anchorprobe.spans.exact_tokens import find_exact_tokens

        at, checkpoint = job.at, reader_checkpoint(job.at, self.spans)
        answers, reader = read_table(at.run.answers), Reader(checkpoint) if checkpoint else None
        write_table(
            at.run.spans, find_exact_tokens(answers, self.spans, reader, self.seed, job.shards, at.paths.replies)
        )


class Label(Step):
    name, version = "label", 2
    not_in_shard_names = frozenset(["labels", "kind", "corrections"])

    labels: LabelOptions
    kind: Kind | None = added_later()
    corrections: dict[str, bool] | None = added_later()

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        return cls(
            labels=study.labels.model_copy(update={"corrections": None}),  # what counts is the file's contents
            kind=study.datasets[at.dataset.removesuffix(FREE_FORM)].kind,
            corrections=read_corrections(study.labels.corrections) or None,
        )

    def needs(self, at: Place) -> list[Task]:
        return [_questions(at), ExactTokens.task(at), *(loadable(at, GRADER) if self.labels.entailment else [])]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"samples": at.run.samples}

    def run(self, job: Job) -> None:
        at, samples = job.at, self._samples(job.at)
        write_table(at.run.samples, samples, rules=RULES_REVISION)
        if cause := gap_cause(samples):
            log.warning("Warning: %s", describe_gap(at.model, at.dataset, cause))
        else:
            notices.info(describe_accuracy(samples))

    def changed_outside(self, at: Place) -> bool:
        def is_same() -> bool:
            by_model = self.labels.judge or self.labels.entailment
            stored = read_table(at.run.samples)
            if by_model:  # which is not asked again. It has graded its own rows, and no refusal.
                return bool(stored.refused.eq(stored.response.map(is_refusal) & ~stored.correct).all())
            return self._samples(at)[["correct", "refused"]].equals(stored[["correct", "refused"]])

        return corrected_since(at.paths, at.run.samples, is_same)

    def _samples(self, at: Place) -> pd.DataFrame:
        from anchorprobe.labels.samples import label_samples

        questions, spans = read_table(*_questions(at).files), read_table(at.run.spans)
        entails = partial(self._entailment, at) if self.labels.entailment else None
        return label_samples(questions, spans, self.labels, at.paths.replies, self.kind, self.corrections, entails)

    def _entailment(self, at: Place, pairs: list[tuple[str, str]]) -> list[float]:
        from anchorprobe.models.entailment import entailment

        grader = Checkpoint.load(at.paths.checkpoint(GRADER))
        return self.shards(at).map(pairs, partial(entailment, grader), [grader.id, grader.revision])


def reader_tasks(at: Place, spans: SpanOptions) -> list[Task]:
    return loadable(at, READER) if spans.answer == "reader" else []


def reader_checkpoint(at: Place, spans: SpanOptions) -> Checkpoint | None:
    return Checkpoint.load(at.paths.checkpoint(READER)) if spans.answer == "reader" else None


def _questions(at: Place) -> Task:
    return Questions.task(at, dataset=at.dataset.removesuffix(FREE_FORM))

"""The steps from whole replies to a detector that scores every token, and to its table."""

from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Self

import pandas as pd

from anchorprobe.config.options import Dtype, LabelOptions, SpanOptions
from anchorprobe.config.paths import DetectorPaths, Wildcards
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.gaps import gap_cause, too_few_marked, usable
from anchorprobe.long_answers.samples import COLUMNS, as_samples
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.runtime.progress import counted, notices
from anchorprobe.runtime.storage import read_table, write_csv, write_table
from anchorprobe.steps.samples import FindExactTokens, Label, reader_of
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.study.costs import Cost, Load
from anchorprobe.study.study import LONG_ANSWER_TOKENS, Study
from anchorprobe.tables.breakdown import values_by
from anchorprobe.tables.describe import describe_accuracy


class ReadTokens(Step):
    """Stores what the model makes of each token of each reply. It writes the replies if the dataset has none."""

    name, version, not_in_shard_names = "read_tokens", 2, frozenset(["dtype", "max_new_tokens", "attention"])

    dtype: Dtype
    max_new_tokens: int | None  # None if the dataset marks spans, and so has responses
    attention: bool

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        budget = study.prompt_for(wildcards.model, wildcards.dataset).answer_budget
        return cls(
            dtype=study.models[wildcards.model].dtype,
            max_new_tokens=None if wildcards.dataset in study.marked_datasets else budget,
            attention=study.detector_options.token_attention,
        )

    @classmethod
    def shard_folder(cls, outputs: Files) -> Path:
        return outputs.index.parent

    @classmethod
    def cost(cls, load: Load) -> Cost:
        size, attention = load.size, load.study.detector_options.token_attention
        budget = cls.of(load.study, load.job).max_new_tokens or 0
        # Four layers, and two numbers for each head.
        token_bytes = size.width * (4 * load.bytes_each + 0.12 * size.layers * attention) if size else 0
        stored = (budget / 2 or LONG_ANSWER_TOKENS) * token_bytes * load.rows / 1e9
        return Cost(load.tokens / 1e4, passes=1.1 * load.one_pass, stored_gb=stored, decoded=budget)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.answers.generate import generate_answers
        from anchorprobe.long_answers.store import read_replies, write_replies

        prompts = read_table(inputs.prompts)
        session = job.session(inputs.model, self.dtype, decoding="given" not in prompts)
        attention, budget = self.attention and not session.checkpoint.default_cut_only, self.max_new_tokens or 0
        if "given" in prompts or attention:  # generation gives no attention weights
            samples = as_samples(generate_answers(prompts, session, budget, job.shards.inside("written"), whole=True))
            if "spans" in samples:
                _require_marked(samples, job)
            read_replies(session, usable(samples), attention, job.shards, outputs.index)
        else:
            samples = write_replies(session, prompts, budget, job.shards, outputs.index)
        write_table(outputs.replies, samples, **session.identity, device=session.device)


class MarkReplies(Label):
    """Joins the replies with their labels. Without marked spans, it grades them and marks each wrong key entity."""

    name, version, borrows = "mark_replies", 1, (Label, FindExactTokens)
    not_in_shard_names = Label.not_in_shard_names | {"spans"}

    spans: SpanOptions | None = None  # None if the dataset has its own

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        if wildcards.dataset in study.marked_datasets:
            return cls(labels=LabelOptions())
        return cls(**dict(Label.of(study, wildcards)), spans=FindExactTokens.of(study, wildcards).spans)

    @classmethod
    def cost(cls, load: Load) -> Cost:
        reads = load.study.spans.answer == "reader" and load.job.dataset not in load.study.marked_datasets
        return Cost(0.0015 * load.rows, passes=0.06 * load.tokens * reads)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.long_answers.marking import with_derived_spans
        from anchorprobe.models.chat import Chat
        from anchorprobe.spans.exact_tokens import key_entities

        replies = read_table(inputs.replies)
        if options := self.spans:
            chat = Chat(options.extractor, job.paths.replies) if options.extractor else None
            reader, shards = reader_of(inputs), job.shards.inside("spans")
            graded = self.graded(replies[["id", *COLUMNS, "context"]], inputs, job)
            samples = with_derived_spans(graded, lambda pairs: key_entities(pairs, options, reader, shards, chat))
            notices.info(describe_accuracy(samples))
        else:
            questions = read_table(inputs.questions)
            own = questions[["gold", *questions.attrs["others"]]]
            samples = replies.assign(correct=questions.given_label.astype(bool), **own)
        _require_marked(samples, job)
        write_table(outputs.samples, samples, derived_spans=bool(options))


def _require_marked(samples: pd.DataFrame, job: Job) -> None:
    """Raise if too few of the samples have spans, or, where those come from grades, if too few have none."""
    if cause := gap_cause(samples) if "label_rule" in samples else too_few_marked(samples[samples.excluded.isna()]):
        left_out = ", ".join(f"{count} {reason}" for reason, count in samples.excluded.value_counts().items())
        raise AnchorprobeError(
            f"{job.wildcards.dataset} cannot train a detector. {cause} Excluded: {left_out or 'none'}."
        )


class TrainTokenDetector(Step):
    name, version = "token_detector", 2
    always_loads = True

    prompt: PromptOptions
    dtype: Dtype
    seed: int

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        prompt, dtype = study.prompt_for(wildcards.model, wildcards.dataset), study.models[wildcards.model].dtype
        return cls(prompt=prompt, dtype=dtype, seed=study.seed)

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return Cost(load.tokens / 1e4)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.detectors.training.tokens import build_token_detector

        samples, saved = usable(read_table(inputs.samples)), DetectorPaths(outputs.description.parent)
        session = job.session(inputs.model, inputs.samples, gradients=True)
        scores = build_token_detector(samples, inputs.index, session, self.prompt, self.dtype, self.seed, saved)
        write_table(outputs.scores, scores)


class CutPassages(Step):
    """Runs some test rows with their passages cut, for each token's ΔP in the report."""

    name, borrows = "token_knockout", (ReadTokens,)

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return Cost(passes=0.08 * load.one_pass * (load.job.dataset in load.study.marked_datasets))

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.detectors.saved import load_detector
        from anchorprobe.long_answers.scoring import passage_knockout

        _, weights = load_detector(DetectorPaths(inputs.description.parent))
        samples, session = usable(read_table(inputs.samples)), job.session(inputs.model, inputs.samples)
        write_table(outputs.knockout, passage_knockout(samples, inputs.index, session, weights))


class ScoreTokenRivals(Step):
    name = "token_rivals"

    entailment: bool

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(entailment=bool(study.detector_options.entailment_rival))

    @classmethod
    def cost(cls, load: Load) -> Cost:
        entailed = load.study.detector_options.entailment_rival * (load.test + load.study.splits.validation)
        return Cost(load.tokens / 1e4, passes=0.2 * entailed * load.tokens)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.long_answers.rivals import WITHOUT_A_MODEL, entailment

        def entails(pairs: list[tuple[str, str]]) -> list[float]:
            from anchorprobe.models import entailment as model

            judge = Checkpoint.load(inputs.judge[0])
            return job.shards.map(pairs, partial(model.entailment, judge), [judge.id, judge.revision])

        samples = usable(read_table(inputs.samples)).query("split != 'train'")
        each = [one for _, one in samples.iterrows()]
        found = {name: list(map(rival, counted(each, f"{name}, reply"))) for name, rival in WITHOUT_A_MODEL.items()}
        found |= {"entailment": list(entailment(samples, entails))} if self.entailment else {}
        rows = [
            (name, method, float(score), tokens.astype(float))
            for method, own in found.items()
            for name, (tokens, score) in zip(samples.id, own, strict=True)
        ]
        write_table(outputs.scores, pd.DataFrame(rows, columns=["id", "method", "score", "token_scores"]))


class CompareTokenMethods(Step):
    name = "long_answers"

    runs: list[tuple[str, str]]
    by: str | None
    by_is_for_others: bool  # whether the study has other datasets, which may be those with that column
    fewest: int

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(
            runs=study.long_runs, by=study.by, by_is_for_others=bool(study.runs), fewest=study.experiments.fewest
        )

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.long_answers.table import long_answers_rows

        rows: list[dict[str, object]] = []
        samples = {"/".join(run): usable(read_table(path)) for run, path in zip(self.runs, inputs.samples, strict=True)}
        values: dict[str, pd.Series] = {}
        with suppress(AnchorprobeError) if self.by_is_for_others else nullcontext():
            values = {run: own.rename(self.by) for run, own in values_by(self.by, samples).items()} if self.by else {}
        for (model, dataset), run, *files in zip(self.runs, samples, inputs.rivals, inputs.scores, strict=True):
            own = long_answers_rows(samples[run], pd.concat(map(read_table, files)), values.get(run), self.fewest)
            rows += [{"model": model, "dataset": dataset} | row for row in own]
        write_csv(outputs.table, pd.DataFrame(rows))

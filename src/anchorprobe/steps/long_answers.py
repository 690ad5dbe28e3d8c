"""The steps from a dataset with marked spans to a detector that scores every token, and to its table."""

from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Self

import pandas as pd

from anchorprobe.config.options import Dtype
from anchorprobe.config.paths import DetectorPaths, Wildcards
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.gaps import too_few_marked, usable
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.runtime.storage import read_table, write_csv, write_table
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.study.costs import Cost, Load
from anchorprobe.study.study import LONG_ANSWER_TOKENS, Study
from anchorprobe.tables.breakdown import values_by


class ReadTokens(Step):
    """Tokenizes the responses after their prompts, and stores what the model makes of each token."""

    name, not_in_shard_names = "read_tokens", frozenset(["dtype"])

    dtype: Dtype

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(dtype=study.models[wildcards.model].dtype)

    @classmethod
    def shard_folder(cls, outputs: Files) -> Path:
        return outputs.index.parent

    @classmethod
    def cost(cls, load: Load) -> Cost:
        size = load.size
        # Four layers, and two numbers for each head.
        token_bytes = size.width * (4 * load.bytes_each + 0.12 * size.layers) if size else 0
        return Cost(load.tokens / 1e4, 0, 1.1 * load.one_pass, LONG_ANSWER_TOKENS * token_bytes * load.rows / 1e9)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.answers.generate import response_format, with_answers
        from anchorprobe.long_answers.features import store_readings
        from anchorprobe.long_answers.samples import as_samples

        prompts, questions = read_table(inputs.prompts), read_table(inputs.questions)
        session = job.session(inputs.model, self.dtype)
        samples = as_samples(
            with_answers(prompts, response_format(session.checkpoint, prompts), lambda _: [], whole=True)
        )
        samples = samples.assign(
            correct=questions.given_label.astype(bool), **questions[["gold", *questions.attrs["others"]]]
        )
        if cause := too_few_marked(samples[samples.excluded.isna()]):
            left_out = ", ".join(f"{count} {reason}" for reason, count in samples.excluded.value_counts().items())
            raise AnchorprobeError(
                f"{job.wildcards.dataset} cannot train a detector. {cause} Excluded: {left_out or 'none'}."
            )
        write_table(outputs.samples, samples, **session.identity, device=session.device)
        store_readings(session, usable(samples), job.shards, outputs.index)


class TrainTokenDetector(Step):
    """Also runs some test rows with their passages cut, for each token's ΔP."""

    name, borrows = "token_detector", (ReadTokens,)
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
        return Cost(load.tokens / 1e4, passes=0.08 * load.one_pass)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.detectors.saved import load_detector
        from anchorprobe.detectors.training.tokens import build_token_detector
        from anchorprobe.long_answers.scoring import passage_knockout

        samples, saved = usable(read_table(inputs.samples)), DetectorPaths(outputs.description.parent)
        session = job.session(inputs.model, inputs.samples, gradients=True)
        scores = build_token_detector(samples, inputs.index, session, self.prompt, self.dtype, self.seed, saved)
        write_table(outputs.scores, scores)
        write_table(outputs.knockout, passage_knockout(samples, inputs.index, session, load_detector(saved)[1]))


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
        found = {name: [rival(one) for _, one in samples.iterrows()] for name, rival in WITHOUT_A_MODEL.items()}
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

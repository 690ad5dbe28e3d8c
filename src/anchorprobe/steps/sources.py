"""The steps that fetch and pin what a study starts from: models and questions."""

from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Self

import pandas as pd
from pydantic import PrivateAttr

from anchorprobe.answers.supplied import split_reasoning
from anchorprobe.config.catalog import FACT_PACKAGES
from anchorprobe.config.options import Columns, HubOptions, SplitOptions
from anchorprobe.config.validation import added_later
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import Checkpoint, download_weights, resolve, stored_parts
from anchorprobe.models.local import local_revision
from anchorprobe.runtime.storage import announce_read, file_digest, read_json, read_notes, read_table, write_table
from anchorprobe.steps.rechecks import RULES_REVISION, corrected_since
from anchorprobe.steps.step import Job, Outputs, Place, Step, Task
from anchorprobe.study.study import Study
from anchorprobe.text import UNSPACED, split_options


class ResolveModel(Step):
    name, wildcards, online = "resolve_model", ("model",), True

    id: str
    revision: str | None
    adapter: str | None
    adapter_revision: str | None

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        return cls(**study.checkpoints[at.model].model_dump(include=set(cls.model_fields)))

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"checkpoint": at.paths.checkpoint(at.model)}

    def run(self, job: Job) -> None:
        paths, model = job.at.paths, job.at.model
        checkpoint = resolve(**self.model_dump(), identify=lambda folder: local_revision(folder, paths.ledger(model)))
        checkpoint.save(paths.checkpoint(model))

    def changed_outside(self, at: Place) -> bool:
        """Whether any local folder has other contents, also that of a base model which only its adapter names."""
        ledger, parts = at.paths.ledger(at.model), stored_parts(at.paths.checkpoint(at.model))
        present = [(part, Path(name).expanduser()) for name, part in parts.items()]
        return not present or any(
            local_revision(folder, ledger, part.revision) != part.revision
            for part, folder in present
            if folder.is_dir()
        )


class DownloadWeights(Step):
    name, wildcards, online = "download_weights", ("model",), True

    def needs(self, at: Place) -> list[Task]:
        return [ResolveModel.task(at)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"weights": at.paths.weights(at.model)}

    def run(self, job: Job) -> None:
        paths, model = job.at.paths, job.at.model
        download_weights(Checkpoint.load(paths.checkpoint(model)), paths.weights(model))


def loadable(at: Place, model: str = "") -> list[Task]:
    """The jobs after which a model can be loaded."""
    return [step.task(at, model=model or at.model) for step in (ResolveModel, DownloadWeights)]


def missing_folder(study: Study, model: str) -> str | None:
    """A local folder of the model that was run before and is gone, if there is one."""
    options, parts = study.models[model], stored_parts(study.paths.checkpoint(model))
    named = [parts[name] for name in (options.id, options.adapter) if name in parts]
    return next((part.id for part in named if part.local and not part.folder.is_dir()), None)


class DownloadDataset(Step):
    name, wildcards, online = "download_dataset", ("dataset",), True

    revision: str | None
    hub: HubOptions | None  # None for a built-in benchmark
    columns: Columns

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        dataset = study.datasets[at.dataset]
        return cls(revision=dataset.revision, hub=dataset.hub, columns=dataset.columns if dataset.hub else Columns())

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"rows": at.paths.download(at.dataset), "source": at.paths.download_source(at.dataset)}

    def run(self, job: Job) -> None:
        from anchorprobe.questions.hub import download_any, download_benchmark

        rows, source = self.task(job.at).files
        if self.hub:
            download_any(self.hub, self.revision, self.columns, rows, source)
        else:
            download_benchmark(job.at.dataset, self.revision, rows, source)


class Questions(Step):
    name, version, wildcards = "questions", 2, ("dataset",)

    source: str | None  # a local file's name and hash, or the versions of the packages of facts; None for the hub
    columns: Columns
    separator: str | None
    samples: int
    splits: SplitOptions
    seed: int
    encoding: str | None = added_later()
    # For `changed_outside`. A job is told the file apart from the settings.
    _file: Path | None = PrivateAttr(None)
    _wants_other_columns: bool = PrivateAttr(False)

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        source = None
        if file := study.data_file(at.dataset):
            status = file.stat()
            source = f"{file.name} sha256:{_contents(file, status.st_size, status.st_ctime_ns)[:16]}"
        elif not study.on_hub(at.dataset):
            source = ", ".join(f"{name} {version(name)}" for name in FACT_PACKAGES)
        dataset, samples = study.datasets[at.dataset], study.samples_for(at.dataset)
        step = cls(
            source=source,
            columns=dataset.columns,
            separator=dataset.separator,
            samples=samples,
            splits=study.splits,
            seed=study.seed,
            encoding=dataset.encoding,
        )
        step._file, step._wants_other_columns = file, bool(study.by)
        return step

    def needs(self, at: Place) -> list[Task]:
        """A local file is no input: its date must not count, and Snakemake would read braces in its path."""
        return [] if self.source else [DownloadDataset.task(at)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"questions": at.paths.questions(at.dataset)}

    def run(self, job: Job) -> None:
        paths, dataset = job.at.paths, job.at.dataset
        rows: Path | str = Path(job.data_files[dataset]) if dataset in job.data_files else dataset
        if not (source := self.source):
            rows, source = (
                paths.download(dataset),
                "{repository}@{revision}".format(**read_json(paths.download_source(dataset))),
            )
            announce_read(paths.download(dataset))
        write_table(paths.questions(dataset), self._read(rows, self.columns), source=source, rules=RULES_REVISION)

    def changed_outside(self, at: Place) -> bool:
        table = at.paths.questions(at.dataset)
        if self._wants_other_columns and table.exists() and "others" not in read_notes(table):
            return True
        return corrected_since(at.paths, table, lambda: self._was_read_rightly(at))

    def _read(self, rows: Path | str, columns: Columns) -> pd.DataFrame:
        from anchorprobe.questions.prepare import prepare_questions

        return prepare_questions(rows, columns, self.separator, self.samples, self.splits, self.seed, self.encoding)

    def _was_read_rightly(self, at: Place) -> bool:
        stored = read_table(at.paths.questions(at.dataset))
        rows = self._file or (at.dataset if self.source else at.paths.download(at.dataset))
        # A run from before any passage was read stays without them.
        closed = "rules" not in stored.attrs and "context" not in stored
        try:
            now = self._read(rows, self.columns.model_copy(update={"context": False} if closed else {}))
        except AnchorprobeError:  # a file that is refused today was misread
            return isinstance(rows, Path) and not rows.exists()
        compared = now.columns.intersection(["question", "split", "context", "given", "given_label"])
        return (
            now[compared].astype("str").equals(stored.reindex(columns=compared).astype("str"))
            and list(now.gold) == list(map(list, stored.gold))
            and ("rules" in stored.attrs or not _was_taken_apart_otherwise(stored))
        )


def _was_taken_apart_otherwise(questions: pd.DataFrame) -> bool:
    """Whether the jobs after these questions, if they carry no revision of the rules, read any in another way."""
    return any(UNSPACED.search(question) or split_options(question)[1] for question in questions.question) or any(
        split_reasoning(response)[1] != response for response in questions.get("given", [])
    )


@cache
def _contents(file: Path, *state: int) -> str:
    return file_digest(file)

"""The steps that fetch and pin what a study starts from: models and questions."""

from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Self

import pandas as pd

from anchorprobe.config.catalog import FACT_PACKAGES, RAGTRUTH_SOURCES
from anchorprobe.config.options import Columns, HubOptions, Site, SplitOptions
from anchorprobe.config.paths import Wildcards
from anchorprobe.config.validation import added_later
from anchorprobe.models.checkpoints import Checkpoint, download_weights, resolve, stored_parts
from anchorprobe.models.local import local_revision
from anchorprobe.runtime.progress import notices
from anchorprobe.runtime.storage import announce_read, file_digest, read_json, read_notes, write_table
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.study.study import Study
from anchorprobe.tables.describe import columns_table


class ResolveModel(Step):
    name, online, not_in_stamp = "resolve_model", True, frozenset(["sites", "default_cut"])

    id: str
    revision: str | None
    adapter: str | None
    adapter_revision: str | None
    sites: list[Site] | None = None  # that the study will read; None for a helper, such as the reader
    default_cut: bool = True  # whether that is all that the study needs

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        read = (site for one in study.variants.values() if wildcards.model in one.models for site in one.probe.sites)
        named = study.checkpoints[wildcards.model].model_dump(include=set(cls.model_fields))
        return cls(**named, sites=list(dict.fromkeys(read)) or None, default_cut=study.needs_only_default_cut)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        ledger = ledger_beside(outputs.model)
        checkpoint = resolve(**self.settings, identify=lambda folder: local_revision(folder, ledger))
        if self.sites:
            from anchorprobe.models.preflight import preflight

            checkpoint = preflight(checkpoint, self.sites, self.default_cut)[0]
        checkpoint.save(outputs.model)

    @classmethod
    def by_products(cls, outputs: Files) -> list[Path]:
        return [ledger_beside(outputs.model)]

    def changed_outside(self, outputs: Files) -> bool:
        """Whether any local folder has other contents, also that of a base model which only its adapter names."""
        parts = [(part, Path(name).expanduser()) for name, part in stored_parts(outputs.model).items()]
        return not parts or any(
            local_revision(folder, ledger_beside(outputs.model)) != part.revision
            for part, folder in parts
            if folder.is_dir()
        )


def ledger_beside(model: Path) -> Path:
    """Where the hashes of a local model's files are kept, given its model.json."""
    return model.with_name("files.json")


class DownloadWeights(Step):
    name, online = "download_weights", True

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        download_weights(Checkpoint.load(inputs.model), outputs.weights)


class DownloadDataset(Step):
    name, online = "download_dataset", True

    revision: str | None
    hub: HubOptions | None  # None for a built-in benchmark
    columns: Columns

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        dataset = study.datasets[wildcards.dataset]
        return cls(revision=dataset.revision, hub=dataset.hub, columns=dataset.columns if dataset.hub else Columns())

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.questions.hub import download_any, download_benchmark

        if self.hub:
            download_any(self.hub, self.revision, self.columns, outputs.rows, outputs.source)
        else:
            download_benchmark(job.wildcards.dataset, self.revision, outputs.rows, outputs.source)


class DrawQuestions(Step):
    name, version, not_in_stamp = "questions", 3, frozenset(["file", "needs_other_columns"])

    source: str | None  # a local file's name and hash, or the versions of the packages of facts; None for the hub
    columns: Columns
    separator: str | None
    samples: int
    splits: SplitOptions
    seed: int
    encoding: str | None = added_later()
    file: Path | None = None  # it is no input, since Snakemake would read any braces in its path as wildcards
    needs_other_columns: bool = False

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        name, source = wildcards.dataset, None
        if file := study.data_file(name):
            status = file.stat()
            source = f"{file.name} sha256:{_contents(file, status.st_size, status.st_ctime_ns)[:16]}"
            if name in study.marked_datasets and (beside := file.with_name(RAGTRUTH_SOURCES)).is_file():
                source += f", {beside.name} sha256:{_contents(beside, beside.stat().st_ctime_ns)[:16]}"
        elif not study.on_hub(name):
            source = ", ".join(f"{package} {version(package)}" for package in FACT_PACKAGES)
        return cls(
            **study.datasets[name].model_dump(include={"separator", "encoding"}),
            columns=study.columns_of(name),
            source=source,
            samples=study.samples_for(name),
            splits=study.splits.model_copy(update={"seed": None} if study.splits.seed == study.seed else {}),
            seed=study.seed,
            file=file,
            needs_other_columns=bool(study.by),
        )

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        rows, source = self.file or job.wildcards.dataset, self.source
        if not source:
            rows, origin = inputs.download
            source = "{repository}@{revision}".format(**read_json(origin))
            announce_read(rows)
        write_table(outputs.questions, questions := self.draw(rows), source=source)
        for line in columns_table(questions.attrs["fields"]):
            notices.info("%s", line)

    def draw(self, rows: Path | str) -> pd.DataFrame:
        """The questions of a file, or of the embedded set of that name."""
        from anchorprobe.questions.prepare import prepare_questions

        return prepare_questions(
            rows, self.columns, self.separator, self.samples, self.splits, self.seed, self.encoding
        )

    def changed_outside(self, outputs: Files) -> bool:
        """Questions that were stored before format 3 lack the file's other columns."""
        return self.needs_other_columns and outputs.questions.exists() and "others" not in read_notes(outputs.questions)


@cache
def _contents(file: Path, *state: int) -> str:
    return file_digest(file)

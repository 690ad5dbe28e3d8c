"""Copies one split of a dataset from the hub into the JSON Lines form that `data_dir` holds."""

import json
import tempfile
from itertools import chain, islice
from pathlib import Path
from typing import Any

import datasets
from huggingface_hub import dataset_info, hf_hub_download

from anchorprobe.config.catalog import BENCHMARKS
from anchorprobe.config.options import Columns, HubOptions
from anchorprobe.config.validation import suggest
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.hub import download_errors, hub_failed
from anchorprobe.questions.fields import Fields
from anchorprobe.questions.formats.binary_files import as_text
from anchorprobe.questions.formats.limits import require_size
from anchorprobe.questions.roles import Examples, examples_of
from anchorprobe.questions.unread import EXAMPLES
from anchorprobe.runtime.storage import StrPath, replacing, write_json

SHORT_CHARACTERS = 100


def download_benchmark(name: str, revision: str | None, output: StrPath, source: StrPath) -> None:
    benchmark = BENCHMARKS[name]
    with download_errors(f"datasets/{benchmark.repository}"):
        file = hf_hub_download(
            benchmark.repository, benchmark.file, repo_type="dataset", revision=revision or benchmark.revision
        )
    with tempfile.TemporaryDirectory() as cache, replacing(output) as scratch:
        options: dict[str, Any] = {"cache_dir": cache, "keep_in_memory": True}
        if file.endswith(".tsv"):
            # Read as text: PopQA has subjects called "None" and "1984".
            text = datasets.Features({field: datasets.Value("string") for field in benchmark.fields})
            rows = datasets.Dataset.from_csv(
                file, sep="\t", usecols=benchmark.fields, features=text, keep_default_na=False, **options
            )
        else:
            rows = datasets.Dataset.from_parquet(file, columns=benchmark.fields, **options)
        scratch.write_text("".join(json.dumps(row) + "\n" for row in rows))
    commit = Path(file).parents[benchmark.file.count("/")].name
    write_json(source, {"repository": benchmark.repository, "file": benchmark.file, "revision": commit})


def download_any(
    hub: HubOptions, revision: str | None, columns: Columns, output: StrPath, source: StrPath, rows: int | None = None
) -> None:
    """Write a hub split, or its first `rows`, to `output` as JSON Lines, and its origin and commit to `source`.

    Of the columns that have no role, only those of short texts and numbers keep their values.
    """
    if Path(hub.id).is_dir():  # `datasets` would read it, and the hub's commit would be recorded
        raise AnchorprobeError(
            f"The folder {hub.id} hides the hub dataset of that name. Rename it, or give a file in it as `path`."
        )
    # A cache of its own, since `datasets` drops the hub's error if its cache knows the dataset at any revision.
    with download_errors(f"datasets/{hub.id}"), tempfile.TemporaryDirectory() as cache, replacing(output) as scratch:
        commit = dataset_info(hub.id, revision=revision).sha
        try:
            split, records = _open(hub, commit, cache)
            with scratch.open("w") as file:
                stream = islice(records, rows)
                first = list(islice(stream, EXAMPLES))
                wanted = _wanted(examples_of(first), columns, hub.id) if first else set()
                for record in chain(first, stream):
                    kept = {name: record[name] if name in wanted else None for name in sorted(record)}
                    file.write(json.dumps(as_text(kept)) + "\n")
                    require_size(hub.id, file.tell())
        except (ValueError, RuntimeError, FileNotFoundError) as error:
            if hub_failed(error):
                raise
            raise AnchorprobeError(
                f"Cannot read the hub dataset {hub.id}: {error} Check hub.config and hub.split, or save the questions "
                "to a file and give its `path`."
            ) from error
    write_json(source, {"repository": hub.id, "config": hub.config, "split": split, "revision": commit})


def _wanted(examples: Examples, columns: Columns, source: str) -> set[str]:
    def is_short(value: object) -> bool:
        return isinstance(value, str | int | float) and len(str(value)) <= SHORT_CHARACTERS

    short = {name for name, some in examples.items() if all(map(is_short, some))}
    return Fields(examples, columns, source).used | short


def _open(hub: HubOptions, commit: str | None, cache: str) -> tuple[str, Any]:
    def load(**options: Any) -> Any:
        return datasets.load_dataset(hub.id, hub.config, revision=commit, streaming=True, cache_dir=cache, **options)

    splits = load()
    split = hub.split or (next(iter(splits)) if len(splits) == 1 else None)
    if split not in splits:
        raise AnchorprobeError(
            f"Set hub.split to one of the splits of {hub.id}. {suggest(split or 'validation', splits)}"
        )
    if splits[split].info.builder_name == "csv":  # or NA would be missing, and 007 would be 7
        text = datasets.Features({name: datasets.Value("string") for name in next(iter(splits[split]), {})})
        splits = load(features=text, keep_default_na=False)
    return str(split), splits[split].decode(False) if splits[split].features else splits[split]

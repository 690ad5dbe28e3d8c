"""Copies one split of a benchmark from the hub into the JSON Lines form that `data_dir` holds."""

import json
import tempfile
from pathlib import Path
from typing import Any

import datasets
from huggingface_hub import hf_hub_download

from anchorprobe.checkpoints import hub_errors
from anchorprobe.s1_questions.catalog import BENCHMARKS
from anchorprobe.storage import StrPath, replacing, write_json


def download_benchmark(name: str, revision: str | None, output: StrPath, source: StrPath) -> None:
    benchmark = BENCHMARKS[name]
    with hub_errors(f"datasets/{benchmark.repository}"):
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

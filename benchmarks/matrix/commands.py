"""The commands, each from a cold start."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from operator import eq
from pathlib import Path

import pandas as pd

from benchmarks.dry_run import first_dry_run
from benchmarks.matrix.analysis import labelled
from benchmarks.matrix.cell import Cell
from benchmarks.matrix.given import BUDGET, Given
from benchmarks.studies import COMMAND


def commands(given: Given) -> Iterator[Cell]:
    for count in (1, 16):
        ours, theirs = partial(_score, given, count), partial(_script, given, count)
        yield Cell("`anchorprobe score`", f"{count} questions", ours, theirs, eq)
    labelled(2000).to_csv(rows := given.folder / "labelled.csv", index=False)
    audit = partial(_run, given, "evaluate", rows, "--score", "score", "--output", "audit")
    yield Cell("`anchorprobe evaluate`", "2,000 rows", audit)
    for name in ("init", "check", "plan"):
        yield Cell(f"`anchorprobe {name}`", "the default study", partial(_run, given, name))
    for models, datasets in [(1, 1), (10, 40)]:
        yield Cell("`run --dry-run`", f"{models} × {datasets} runs", partial(_dry_run, given, models, datasets))


def _new_folder(given: Given) -> Path:
    """So that no turn finds the work of the one before."""
    return Path(tempfile.mkdtemp(dir=given.folder))


def _run(given: Given, *arguments: str | Path) -> Path:
    subprocess.run([*COMMAND, *arguments], cwd=(folder := _new_folder(given)), check=True, stdout=subprocess.DEVNULL)
    return folder


def _dry_run(given: Given, models: int, datasets: int) -> None:
    first_dry_run(_new_folder(given), models, datasets)


def _score(given: Given, count: int) -> list[str]:
    given.questions[["question"]][:count].to_csv(source := given.folder / "questions.csv", index=False)
    folder = _run(given, "score", given.detector_folder, source, "--output", "scored.csv")
    return list(pd.read_csv(folder / "scored.csv", dtype=str, keep_default_na=False).response)


def _script(given: Given, count: int) -> list[str]:
    source, target = given.folder / "prompts.json", given.folder / "answers.json"
    prompts = given.run.tokenizer.batch_decode([one.ids for one in given.prompts(count)])
    options = {"prompts": prompts, "max_new_tokens": BUDGET, "eos_token_id": given.ends, "pad_token_id": 0}
    source.write_text(json.dumps(options), encoding="utf-8")
    script = Path(__file__).with_name("script.py")
    subprocess.run([sys.executable, "-P", script, given.checkpoint.folder, source, target], check=True)
    return json.loads(target.read_text(encoding="utf-8"))

"""Scores every response of a dataset with spans by a token probe that has not seen its passage.

This is for a test set whose training set cannot be had. It adds the columns `probe`, `probe_flag` and `probe_spans` to
the file's rows, for `anchorprobe evaluate`. The study needs to have made only its `prompts.parquet`.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from anchorprobe.answers.generate import response_format, with_answers
from anchorprobe.config.options import ComputeOptions
from anchorprobe.config.paths import RunPaths, StudyPaths
from anchorprobe.detectors.scores import calibrated, fit_calibration
from anchorprobe.engine.every_token import Answer, Reading, read_every_token
from anchorprobe.engine.trace import Trace
from anchorprobe.labels.gaps import usable
from anchorprobe.long_answers.features import answers_of, layers_read
from anchorprobe.long_answers.fitting import fit_token_probes
from anchorprobe.long_answers.methods import DEFAULT
from anchorprobe.long_answers.samples import as_samples
from anchorprobe.long_answers.table import with_flags
from anchorprobe.models.checkpoints import Checkpoint, fetch
from anchorprobe.models.session import Session
from anchorprobe.probes.crossfit import FOLDS, folds
from anchorprobe.probes.train import mask
from anchorprobe.runtime.memory import keep_freed_memory
from anchorprobe.runtime.storage import digest, read_table
from anchorprobe.runtime.tensors import read_tensor, save_tensors


def read(session: Session, answers: Sequence[Answer], layers: list[int] | None) -> list[Reading]:
    """With `layers`, no later one is run, so the model's confidence is unknown and the same for all tokens."""
    engine = session.engine
    if not layers:
        return read_every_token(engine, answers, layers_read(engine.layers), attention=False)
    traces = [Trace(one.ids, list(range(one.prompt_length, len(one.ids)))) for one in answers]
    hidden, _ = engine.read_unequal(traces, ["resid"], [[] for _ in traces], max(layers))
    each = hidden["resid"][layers].transpose(0, 1).split([len(one.read) for one in traces])
    return [Reading(one, torch.zeros(len(one), 3)) for one in each]


def readings_of(session: Session, samples: pd.DataFrame, layers: list[int] | None, folder: Path) -> list[Reading]:
    """They are kept in the folder, a file for each group, so that a run can be taken up again."""
    found = {}
    for _, own in samples.groupby("group"):
        answers = answers_of(own)
        path = folder / f"{digest(session.identity, layers, [one.ids for one in answers])[:32]}.safetensors"
        if not path.exists():
            new = read(session, answers, layers)
            save_tensors(path, {name: torch.cat([getattr(one, name) for one in new]) for name in ("hidden", "ratings")})
        sizes = [len(one.ids) - one.prompt_length for one in answers]
        parts = (read_tensor(path, name).split(sizes) for name in ("hidden", "ratings"))
        found |= dict(zip(own.index, map(Reading, *parts), strict=True))
    return [found[row] for row in samples.index]


def out_of_fold(samples: pd.DataFrame, readings: Sequence[Reading]) -> pd.DataFrame:
    """Of each fold's other passages, a fifth sets the calibration and both cut-offs, and the rest is fitted."""
    fold, parts = folds(samples.assign(split="train"), 0).numpy(), []
    for number in range(FOLDS):
        split = np.select([fold == number, fold == (number + 1) % FOLDS], ["test", "validation"], "train")
        # The folds within the training rows are drawn anew, so that none of them is empty.
        _, logits = fit_token_probes(own := samples.assign(split=split), readings, {DEFAULT: []}, 1)
        held_out, (tokens, whole) = own[split != "train"], zip(*logits[DEFAULT], strict=True)
        scores, validation = torch.stack(whole), mask(held_out.split == "validation")
        p = calibrated(scores, fit_calibration(scores[validation], mask(~held_out.correct)[validation]))
        each = [one.double().sigmoid().numpy() for one in tokens]
        scored = pd.DataFrame({"id": held_out.id, "method": DEFAULT, "score": p.numpy(), "token_scores": each})
        parts.append(with_flags(own, scored).set_index("id"))
    names = {"score": "probe", "flagged": "probe_flag", "flagged_spans": "probe_spans"}
    return pd.concat(parts).loc[samples.id, list(names)].rename(columns=names)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.out_of_fold", description=__doc__)
    parser.add_argument("results", type=Path, help="the results_dir of a study with one model and one dataset")
    parser.add_argument("file", type=Path, help="that dataset, as JSON lines with question, context and response")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--layers", type=int, nargs="+", help="read these, run no later one, and use no confidence")
    asked = parser.parse_args()
    keep_freed_memory()
    (prompts_file,) = asked.results.glob("runs/*/*/prompts.parquet")
    checkpoint = Checkpoint.load(StudyPaths(asked.results).checkpoint(RunPaths(prompts_file.parent).model))
    session, prompts = Session(fetch(checkpoint), "auto", ComputeOptions()), read_table(prompts_file)
    samples = as_samples(with_answers(prompts, response_format(checkpoint, prompts), lambda _: [], whole=True))
    samples = usable(samples).assign(correct=lambda rows: rows.spans.map(len) == 0)
    readings = readings_of(session, samples, asked.layers, asked.output.with_suffix(".readings"))
    found, keys = out_of_fold(samples, readings), ["question", "context", "response"]
    rows = pd.read_json(asked.file, lines=True, dtype=False)
    # A study strips its texts, and takes equal responses to one passage for one row.
    own = rows[keys].map(str.strip).join(found.set_index(pd.MultiIndex.from_frame(samples[keys].map(str.strip))), keys)
    lead = rows.response.str.len() - rows.response.str.lstrip().str.len()
    spans = [[[at + start, at + end] for start, end in one] for at, one in zip(lead, own.probe_spans, strict=True)]
    rows = rows.assign(probe=own.probe, probe_flag=own.probe_flag, probe_spans=spans)
    rows.to_json(asked.output, orient="records", lines=True)


if __name__ == "__main__":
    main()

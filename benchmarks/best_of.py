"""What choosing among a model's greedy reply and a few sampled ones gains, on a finished study's test questions."""

import argparse
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

from anchorprobe import Detector
from anchorprobe.config.paths import RunPaths, StudyPaths
from anchorprobe.engine import decoding, ratings
from anchorprobe.engine.every_token import Answer, Reading
from anchorprobe.labels.gaps import usable
from anchorprobe.labels.rules.grading import is_correct
from anchorprobe.long_answers.features import answers_of, recorded_reading, recorder
from anchorprobe.long_answers.probe import TokenProbe
from anchorprobe.long_answers.scoring import scored
from anchorprobe.long_answers.store import StoredReadings
from anchorprobe.runtime.shards import in_blocks
from anchorprobe.runtime.storage import read_table, write_csv
from anchorprobe.stats.estimates import bootstrapped, resamples

SAMPLED, TEMPERATURE, QUESTIONS_AT_ONCE = 3, 0.7, 64


def candidates(detector: Detector, test: pd.DataFrame, stored: StoredReadings) -> pd.DataFrame:
    """A row per `question` and reply, the greedy one first. The engine samples, which is faster than `generate`."""
    about, probe, greedy, rows = detector._about, TokenProbe(detector._weights), answers_of(test), []
    budget, ends = about.prompt.answer_budget, set(about.end_ids)

    def add(row: int, answer: Answer, reading: Reading) -> None:
        text, found = (
            detector._scorer.tokenizer.decode(answer.ids[answer.prompt_length :]),
            scored(probe, answer, reading),
        )
        rows.append(
            (row, is_correct(text, test.gold[row], test.question[row]), float(found.logit), -found.p_token.min())
        )

    for row, answer in enumerate(greedy):
        add(row, answer, stored[row])
    torch.manual_seed(0)
    for block in in_blocks(list(test.index.repeat(SAMPLED)), SAMPLED * QUESTIONS_AT_ONCE):
        prompts = [list(greedy[row].ids[: greedy[row].prompt_length]) for row in block]
        recorded, uniforms = recorder(ends, about.token_layers), torch.rand(len(block), budget + 1)
        with patch.object(decoding, "draw", lambda logits, uniform: ratings.draw(logits / TEMPERATURE, uniform)):
            written = detector._engine.generate_with_cache(
                prompts, budget, lambda ids: ids[-1] in ends, recorded, uniforms
            )
        for place, (row, prompt, ids) in enumerate(zip(block, prompts, written, strict=True)):
            if reply := ids[: len(ids) - (ids[-1] in ends)]:
                add(row, Answer(prompt + reply, len(prompt)), recorded_reading(recorded, place, len(reply)))
    return pd.DataFrame(rows, columns=["question", "correct", "detector", "token_min"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.best_of", description=__doc__)
    parser.add_argument("run", type=Path, help="RESULTS/runs/MODEL/DATASET, of long answers with gold answers")
    parser.add_argument("--output", type=Path, required=True, help="a CSV file")
    asked = parser.parse_args()
    run = RunPaths(asked.run)
    detector = Detector.load(StudyPaths(asked.run.parents[2]).detector(run.model, run.dataset).folder)
    test = usable(read_table(run.samples)).query("split == 'test'").reset_index(drop=True)
    found = candidates(detector, test, StoredReadings(run.index("features"), test.id))
    each = found.groupby("question")
    right = {"greedy": each.correct.first(), "at_random": each.correct.mean(), "any_right": each.correct.any()}
    right |= {name: found.correct[each[name].idxmin()] for name in ("token_min", "detector")}
    weights = resamples(pd.factorize(test.group)[0]).astype(float)
    shares = {name: 100 * weights @ np.asarray(one, float) / weights.sum(1) for name, one in right.items()}
    shares |= {f"detector_over_{name}": shares["detector"] - shares[name] for name in ("greedy", "token_min")}
    rows = [{"choice": name} | bootstrapped(one, len(test), len(test))._asdict() for name, one in shares.items()]
    write_csv(asked.output, table := pd.DataFrame(rows).drop(columns="smallest"))
    print(table.round(1))


if __name__ == "__main__":
    main()

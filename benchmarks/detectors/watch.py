"""What scoring adds to the user's own `generate`, and how far its probabilities are from those of `score`."""

from functools import partial

import pandas as pd
from transformers import BatchEncoding

from anchorprobe import Detector
from benchmarks.detectors.finished import NEW_TOKENS, Finished
from benchmarks.printing import Rows
from benchmarks.workload import in_turns

BATCHES = (1, 16)
ROUNDS = 5


def measure(study: Finished) -> Rows:
    generate = partial(study.model.generate, max_new_tokens=NEW_TOKENS, do_sample=False, pad_token_id=0)
    detector, rows = study.detector(study.datasets[0]), []

    def watched(detector: Detector, inputs: BatchEncoding, reader: bool) -> pd.DataFrame:
        with detector.watch(reader=reader) as seen:
            output = generate(**inputs)
        return seen.scores(output)

    for size in BATCHES:
        questions = study.test(study.datasets[0]).question[:size]
        inputs, read_again = detector.inputs(questions), detector.score(questions)
        works = [partial(generate, **inputs), *(partial(watched, detector, inputs, one) for one in (True, False))]
        (plain, _), (with_reader, scores), (without, _) = in_turns(works, ROUNDS)
        if not (gap := (scores.p_hallucination - read_again.p_hallucination).abs().max()) < 0.01:
            raise SystemExit(f"`watch` and `score` differ by {gap:.2g}.")
        rows.append(
            {
                "batch": size,
                "generate, ms": f"{1000 * plain:.0f}",
                "added with the reader": f"{with_reader / plain - 1:.1%}",
                "added without": f"{without / plain - 1:.1%}",
                "largest difference from score": f"{gap:.0e}",
            }
        )
    return rows

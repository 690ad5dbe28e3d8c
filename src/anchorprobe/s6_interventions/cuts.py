"""Other knockouts: of each part of E_Q alone, on the other side of the softmax, and of the answer's echo too."""

from dataclasses import replace

import pandas as pd

from anchorprobe.s3_spans.samples import echoes
from anchorprobe.s6_interventions.run import Run, Variant


def other_knockouts(run: Run) -> pd.DataFrame:
    """A sample that lacks a part has no row for it."""
    variants: list[Variant] = []
    for sample in run.test.itertuples():
        parts = {"subject": sample.subject_tokens, "property": sample.property_tokens}
        variants += [(sample.id, part, run.trace(sample, cut)) for part, cut in parts.items() if len(cut)]
        whole = run.trace(sample, sample.question_tokens)
        side = "after_softmax" if whole.renormalise else "before_softmax"
        variants.append((sample.id, side, replace(whole, renormalise=not whole.renormalise)))
    return run.compare(variants)


def echo_knockout(run: Run) -> pd.DataFrame:
    """Only samples that echo have rows: for the others, this is the knockout of E_Q."""
    return run.compare(
        [
            (sample.id, "question_and_echo", run.trace(sample, [*sample.question_tokens, *sample.echo_tokens]))
            for sample in run.test.itertuples()
            if echoes(sample, run.token)
        ]
    )

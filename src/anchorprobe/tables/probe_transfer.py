"""How well one model's probe finds another model's wrong answers."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.stats.estimates import ranking
from anchorprobe.tables.confounds import also_differs, settings
from anchorprobe.tables.listing import Listing, run_cells, too_few_note
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row, study_table
from anchorprobe.tables.wording import estimate_in, number

SCORES = ["model", "trained_on", "id", "logit"]
COLUMNS = ["model", "dataset", "site", "token", "trained_on", "measure", "layer", "n", "value", "ci_low", "ci_high"]
COLUMNS += ["too_few", "also_differs", "smallest", "more_questions", "probe_too_few"]


def probe_transfer_table(
    runs: Sequence[Results], scores: Mapping[str, pd.DataFrame], answer_budgets: Mapping[str, int], fewest: int
) -> pd.DataFrame:
    """Rows for each run and each probe that was tried on it. `scores` has each dataset's SCORES of the test rows."""
    by_name = {(run.paths.model, run.paths.dataset): run for run in runs}
    known = {run.paths: settings(run, answer_budgets, of_probe=False) for run in runs}

    def estimates(run: Results) -> Iterator[Row]:
        tried, wrong = scores[run.paths.dataset], ~run.best.correct
        for model, rows in tried[tried.model == run.paths.model].groupby("trained_on", sort=False):
            source, logit = by_name[str(model), run.paths.dataset], rows.set_index("id").logit[wrong.index]
            keys = {"trained_on": model, "layer": source.layer, "other_run": source}
            keys["also_differs"] = also_differs(known[source.paths], known[run.paths])
            yield row("auroc", ranking(wrong, logit), **keys)
            if source is not run:
                yield row("auroc_minus_own", ranking(wrong, logit, minus=run.best.logit_before), **keys)

    return study_table(estimates, runs, fewest).reindex(columns=COLUMNS)


def probe_transfer_listing(transfer: pd.DataFrame, shown: FigureSettings) -> Listing:
    others = transfer[transfer.model != transfer.trained_on]
    aurocs, gains = (others[others.measure == name].itertuples() for name in ("auroc", "auroc_minus_own"))
    return Listing.of(
        {"Probe of": shown.models[auroc.trained_on]}
        | run_cells(auroc, shown)
        | {"Layer": number(auroc.layer, 0), "AUROC, %": estimate_in(auroc)}
        | {"Points over the model's own probe": estimate_in(gain)}
        | {"Also differs": "" if pd.isna(auroc.also_differs) else auroc.also_differs, "Note": too_few_note(auroc)}
        for auroc, gain in zip(aurocs, gains, strict=True)
    )

"""The main measures and the verdicts under each set-up, and how far each is from the study's own."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import RunPaths
from anchorprobe.tables.claims import NOT_RUN
from anchorprobe.tables.describe import describe_gap
from anchorprobe.tables.listing import Listing, run_cells, too_few_note
from anchorprobe.tables.paired import HEADINGS, differences, main_measures
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, study_table
from anchorprobe.tables.wording import estimate_in, number


def setup_rows(
    runs: Sequence[Results], own: Sequence[Results], claims: pd.DataFrame, gaps: Mapping[RunPaths, str], fewest: int
) -> pd.DataFrame:
    """One set-up's part of setups.csv. `own` are the study's own runs, with which each of `runs` is paired."""
    theirs = {(run.paths.model, run.paths.dataset): run for run in own}

    def estimates(run: Results) -> Iterator[Row]:
        yield from main_measures(run)
        if run.paths.setup and (other := theirs.get((run.paths.model, run.paths.dataset))):
            yield from differences(run, other, "_minus_main")

    judged = claims[(claims.test == "paper") & (claims.verdict != NOT_RUN)]
    verdicts = judged[["model", "claim", "n", "value", "ci_low", "ci_high"]].assign(verdict=judged.conclusion)
    causes = [(run.model, run.dataset, cause) for run, cause in gaps.items()]
    left_out = pd.DataFrame(causes, columns=["model", "dataset", "cause"])
    parts = [study_table(estimates, runs, fewest), verdicts.assign(measure="claim"), left_out.assign(measure="gap")]
    return pd.concat(parts, ignore_index=True).astype({"layer": "Int64", "smallest": "Int64"})


def measures_listing(setups: pd.DataFrame, shown: FigureSettings) -> Listing:
    table = []
    for _, rows in setups.dropna(subset="dataset").groupby(["model", "dataset", "setup"], sort=False):
        found = {one.measure: one for one in rows.itertuples()}
        first = next(iter(found.values()))
        cells = {"Set-up": first.setup, "Best layer": number(first.layer, 0)}
        for name, heading in HEADINGS.items():
            value, change = (found.get(measure) for measure in (name, f"{name}_minus_main"))
            cells[heading] = estimate_in(value) + ", too few samples" * bool(value.too_few) if value else ""
            if change:
                cells[heading] += f"; {estimate_in(change)} against main" + ", too few samples" * bool(change.too_few)
        note = first.cause if "gap" in found else too_few_note(min(found.values(), key=lambda one: one.smallest))
        table.append(run_cells(first, shown) | cells | {"Note": note})
    return Listing.of(table)


def verdicts_listing(setups: pd.DataFrame, statements: Mapping[str, str], shown: FigureSettings) -> Listing:
    claims, left_out = setups[setups.measure == "claim"], setups[setups.measure == "left_out"]
    absent = dict.fromkeys(claims.setup, "") | dict(zip(left_out.setup, left_out.cause, strict=True))
    return Listing.of(
        {"Claim": statements[claim], "Model": shown.models[model]}
        | {
            f"Under {name}": dict(zip(rows.setup, rows.verdict, strict=True)).get(name, absent[name])
            for name in claims.setup
        }
        for (claim, model), rows in claims.groupby(["claim", "model"], sort=False)
    )


def describe_setups(setups: pd.DataFrame) -> str:
    """For the terminal: the verdicts that each set-up changes, and its gaps."""
    claims = setups[setups.measure == "claim"].set_index(["claim", "model"])
    own, lines = claims.verdict[claims.setup == setups.setup[0]].to_dict(), []
    for name in setups.setup.unique()[1:]:
        verdicts = claims.verdict[claims.setup == name].to_dict()
        changed = [f"{claim} on {model}: {one}" for (claim, model), one in verdicts.items() if one != own[claim, model]]
        lines.append(
            f"Under {name}, {len(changed)} of {len(verdicts)} verdicts differ"
            + f" ({'; '.join(changed)})" * bool(changed)
            + "."
        )
        lines += [f"  {cause}" for cause in setups.cause[(setups.setup == name) & (setups.measure == "left_out")]]
        gaps = setups[(setups.setup == name) & (setups.measure == "gap")]
        lines += [f"  Warning: {describe_gap(gap.model, gap.dataset, gap.cause)}" for gap in gaps.itertuples()]
    return "\n".join(lines)

"""What the target `detectors` prints at its end: how good each saved detector is, and where it lies."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from anchorprobe.config.paths import StudyPaths
from anchorprobe.runtime.storage import read_csv
from anchorprobe.stats.baselines import BASELINES
from anchorprobe.stats.measures import WHOLE
from anchorprobe.tables.wording import estimate, number


def describe_detectors(
    paths: StudyPaths, short: str | None, long: str | None, pools: Mapping[str, Sequence[str]]
) -> str:
    """`short` and `long` are the default methods of the kinds of detector that the study has."""
    lines = ["Detectors, with their AUROC on test rows and its 95% interval:"]
    if short:
        figures, transfer = read_csv(paths.table("detection")), read_csv(paths.table("transfer"))
        pooled = [row.dataset in pools.get(row.trained_on, ()) for row in transfer.itertuples()]
        tested = pd.concat([figures.assign(trained_on=figures.dataset), transfer.loc[pooled]])
        lines += _lines(paths, tested[tested.method == short], figures)
    if long:
        table = read_csv(paths.table("long_answers"), text=["subset"])
        figures = table[(table.subset == WHOLE) & (table.measure == "auroc")].rename(columns={"value": "auroc"})
        lines += _lines(paths, figures.assign(trained_on=figures.dataset)[figures.method == long], figures)
    lines.append(
        "Each folder has a card.md. To try one on labelled rows: anchorprobe evaluate FOLDER FILE --output audit"
    )
    return "\n".join(lines)


def _lines(paths: StudyPaths, tested: pd.DataFrame, figures: pd.DataFrame) -> Iterator[str]:
    """Each detector's folder, and a line for each of its datasets."""
    baselines = figures[figures.method.isin(BASELINES)].dropna(subset="auroc")
    for (model, name), own in tested.groupby(["model", "trained_on"], sort=False):
        yield str(paths.detector(str(model), str(name)).folder)
        for row in own.itertuples():
            said = f"  {row.dataset}: {estimate(row.auroc, row.ci_low, row.ci_high)}"
            if len(rivals := baselines[(baselines.model == model) & (baselines.dataset == row.dataset)]):
                best = rivals.loc[rivals.auroc.idxmax()]
                said += f"; the strongest baseline, {best.method}, has {number(best.auroc)}"
            yield said + "; too few test rows to rely on" * bool(row.too_few)

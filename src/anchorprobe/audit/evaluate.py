"""An audit from its file to its table and page."""

import logging
import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from pydantic import ValidationError

from anchorprobe.audit.findings import Audit, cautions
from anchorprobe.audit.methods import baseline_methods, rival_method
from anchorprobe.audit.metrics import LABELS, metrics_table, numbered
from anchorprobe.audit.page import write_page
from anchorprobe.audit.rivals import Rival, rivals_of
from anchorprobe.audit.rows import ROLES, Rows, read_rows
from anchorprobe.audit.scoring import Scoring
from anchorprobe.config.options import Columns
from anchorprobe.detectors.scoring.score_file import questions_file
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import StrPath, write_csv
from anchorprobe.stats.baselines import folds_of
from anchorprobe.tables.describe import columns_table

if TYPE_CHECKING:
    from anchorprobe.detectors.scoring.detector import Detector

log = logging.getLogger(__name__)

METRICS, PAGE = "metrics.csv", "audit.html"


def evaluate(
    file: StrPath | pd.DataFrame,
    detector: "Detector | None" = None,
    *,
    output: StrPath | None = None,
    scores: Mapping[str, str] | None = None,
    flags: Mapping[str, str] | None = None,
    spans: Mapping[str, str] | None = None,
    reverse: Sequence[str] | str = (),
    cutoffs: Mapping[str, float] | None = None,
    by: Sequence[str] | str = (),
    columns: Mapping[str, str | bool] | None = None,
    method: str | None = None,
    risk: float | None = None,
    confidence: float = 0.9,
) -> pd.DataFrame:
    """Audit a detector and any rivals on labelled rows, as `anchorprobe evaluate` does, and return metrics.csv.

    `scores`, `flags` and `spans` give each rival's columns, as in {"judge": "judge_score"}. Those in `reverse` are high
    for a right answer. `columns` is as in a study's dataset. With an `output` folder, the table and page are written.
    """
    reverse, by = ([one] if isinstance(one, str) else one for one in (reverse, by))
    rivals = rivals_of(scores or {}, flags or {}, spans or {}, reverse, cutoffs or {})
    if detector is None and (method or risk is not None):
        raise AnchorprobeError("`method` and `risk` are for a detector. Give one, or leave them out.")
    if unknown := set(columns or {}) - set(ROLES):
        raise AnchorprobeError(f"`columns` has no role {min(unknown)!r}. Valid: {', '.join(ROLES)}.")
    try:
        named = Columns.model_validate(columns or {})
    except ValidationError as error:
        raise AnchorprobeError("Correct the columns' {loc[0]}: {msg}.".format(**error.errors()[0])) from None
    scoring = None if detector is None else Scoring("the detector", lambda: detector, None, method, risk, confidence)
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(file, pd.DataFrame):
            file.to_parquet(Path(scratch, "table.parquet"), index=False)
            file = Path(scratch, "table.parquet")
        found = audit_file(Path(file).expanduser(), named, rivals, by, {}, scoring, Path(scratch, "unfinished"))
    for caution in cautions(found):
        log.warning("Warning: %s", caution)
    if output is not None:
        write_audit(found, Path(output).expanduser(), Path(file).name)
    return found.metrics


def audit_file(
    file: Path,
    columns: Columns,
    rivals: Mapping[str, Rival],
    by: Sequence[str],
    where: Mapping[str, str],
    scoring: Scoring | None,
    unfinished: Path,
    encoding: str | None = None,
    separator: str | None = None,
) -> Audit:
    """The whole file is checked before the detector is loaded. Its scores are kept in `unfinished` until the end."""
    if not (scoring or rivals):
        raise AnchorprobeError(
            "There is nothing to judge. Give a detector, or columns with --score, --flag or --spans."
        )
    with questions_file(file, columns) as source:
        rows = read_rows(source, columns, rivals, list(dict.fromkeys(by)), where, bool(scoring), encoding, separator)
    log.warning("%s", "\n".join([f"The columns of {file}:", *columns_table(rows.fates)]))
    ours = [scoring.method or scoring.load().methods[0], "token_min"] if scoring else []
    names = [*rivals, *ours, "length", "text_only", LABELS, *(f"{name}_alone" for name in numbered(rows.by))]
    if taken := [name for name, count in Counter(names).items() if count > 1]:
        raise AnchorprobeError(f"The name {taken[0]!r} is taken. Give that method another, as in --score mine=COLUMN.")
    if not scoring:
        return _judged(rows.graded(), rivals)
    rows, scored = scoring.scored(rows, file, unfinished)
    found = _judged(rows.graded(), rivals, replace(scoring, method=ours[0]), scored)
    shutil.rmtree(unfinished)
    return found


def write_audit(audit: Audit, folder: Path, title: str) -> None:
    write_csv(folder / METRICS, audit.metrics)
    write_page(folder / PAGE, audit, title)


def _judged(
    rows: Rows, rivals: Mapping[str, Rival], scoring: Scoring | None = None, scored: pd.DataFrame | None = None
) -> Audit:
    """`scored` is what the `scoring` gave for these rows, and for any that were left out since."""
    folds, p_token_min = folds_of(rows.wrong, groups := rows.groups()), None
    methods = [rival_method(own, rival, rows.rivals[own], rows, folds) for own, rival in rivals.items()]
    if scoring and scored is not None:
        scored = scored.loc[rows.table.index]
        cells = scored.rename(columns={"p_hallucination": "score"}).filter(["score", "spans"])
        methods.insert(
            0, rival_method(str(scoring.method), Rival({}), cells, rows, folds)._replace(source=scoring.title)
        )
        p_token_min = scored.p_token_min.to_numpy()
    methods += baseline_methods(rows, folds, numbered(rows.by), p_token_min)
    metrics = metrics_table(rows.wrong, groups, methods, rows.by, scored, scoring.risk if scoring else None)
    return Audit(rows, len(set(groups)), methods, metrics)

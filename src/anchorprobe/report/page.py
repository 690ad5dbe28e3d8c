"""Fills the page's template. Jinja escapes all text, and data travels in a form that is never parsed as markup."""

import base64
import hashlib
import platform
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from importlib import metadata
from pathlib import Path

import pandas as pd
import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from anchorprobe.config.paths import READER, StudyPaths
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.report import tables
from anchorprobe.report.claims import judged
from anchorprobe.report.contents import Contents
from anchorprobe.report.embedded import USERS_TEXT, Embedded, packed
from anchorprobe.report.figures import embed_figures
from anchorprobe.report.findings import findings
from anchorprobe.report.samples import embed_samples
from anchorprobe.report.wording import listed
from anchorprobe.runtime.storage import csv_text, read_csv, read_notes, replacing
from anchorprobe.tables.describe import cautions
from anchorprobe.tables.results import Results

HERE = Path(__file__).parent
SCRIPTS = ["vendor/d3.min.js", "vendor/plot.umd.min.js", "scripts/page.js", "scripts/charts.js", "scripts/samples.js"]
PACKAGES = ["anchorprobe", "snakemake", "torch", "transformers", "numpy", "pandas", "scipy", "scikit-learn"]
_CHOICES = ["dataset", "condition", "site", "token"]
_ALWAYS = ["claims", "claims_by_dataset", "summary", "exclusions", "doubtful_labels", "delta_p", "excess", "probes"]
_ALWAYS.append("delta_p_control")


def write_report(paths: StudyPaths, contents: Contents) -> None:
    """Make report.html from the study's finished tables, figures and samples."""
    shown, embedded = contents.shown, Embedded(paths.root)
    summary, exclusions, probes, by_dataset, curves = (
        read_csv(paths.table(name)) for name in ("summary", "exclusions", "probes", "claims_by_dataset", "delta_p")
    )
    runs, claims = summary.drop_duplicates(["model", "dataset"]), _claims(paths, contents)
    probed = runs.dropna(subset="best_layer")
    results = [Results(paths.run(run.model, run.dataset), run.site, run.token) for run in probed.itertuples()]
    means = read_csv(paths.table("detection_mean")) if contents.methods else None
    for name in _ALWAYS + ["detection_mean", "detection", "detection_pathways"] * bool(contents.methods):
        embedded.table(paths.table(name))
    breakdown = read_csv(paths.table("by/summary")) if contents.by else None
    if contents.by:
        embedded.table(paths.table("by/summary"))
    doubtful = read_csv(paths.table("doubtful_labels"), text=USERS_TEXT)
    scripts = [(HERE / name).read_text(encoding="utf-8") for name in SCRIPTS]
    loader = FileSystemLoader(HERE / "templates")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    page = templates.get_template("page.html.jinja").render(
        shown=shown,
        subject=f"{listed(shown.models.values(), 'models')} on {listed(shown.datasets.values(), 'datasets')}",
        fewest=contents.fewest,
        gaps=read_csv(paths.table("gaps")).to_dict("records"),
        findings=list(findings(contents, probed, results, claims, means)),
        choices={name: list(curves[name].unique()) for name in _CHOICES},
        curves=packed(csv_text(_drawn(curves, read_csv(paths.table("delta_p_control"))))),
        claims=list(judged(contents, claims, by_dataset)),
        figures=embed_figures(paths, contents, embedded),
        detectors=None if means is None else tables.detectors_table(means, contents),
        methods=tables.methods_table(contents),
        runs=tables.runs_table(runs, by_dataset, shown),
        by=contents.by,
        breakdown=None if breakdown is None else tables.breakdown_table(breakdown, shown),
        cautions=cautions(summary, exclusions, probes),
        resting=tables.resting_table(results, shown),
        exclusions=tables.exclusions_table(exclusions, shown),
        doubtful=tables.doubtful_table(doubtful, shown),
        samples=embed_samples(results),
        checkpoints=tables.models_table(runs, shown),
        reader=Checkpoint.load(paths.checkpoint(READER)) if contents.reader else None,
        sources=tables.sources_table(runs, shown),
        prompts={
            run.model: read_notes(paths.run(run.model, run.dataset).samples)["prompt"]
            for run in runs.drop_duplicates("model").itertuples()
        },
        versions=dict(_versions()),
        today=date.today().isoformat(),
        config=yaml.safe_dump(contents.study, sort_keys=False, allow_unicode=True),
        embedded=embedded,
        scripts={base64.b64encode(hashlib.sha256(text.encode()).digest()).decode(): text for text in scripts},
        licences=[path.read_text(encoding="utf-8") for path in sorted(HERE.glob("vendor/*.LICENSE"))],
    )
    with replacing(paths.report) as scratch:
        scratch.write_text(page, encoding="utf-8", newline="\n")


def _claims(paths: StudyPaths, contents: Contents) -> pd.DataFrame:
    """claims.csv, with how far each verdict holds under other set-ups."""
    claims = read_csv(paths.table("claims")).assign(holds="")
    if contents.robustness:
        keys, varied = ["claim", "model", "test"], read_csv(paths.table("robustness"))
        claims["holds"] = claims[keys].join(varied.groupby(keys).holds.first(), on=keys).holds.fillna("")
    return claims


def _drawn(curves: pd.DataFrame, control: pd.DataFrame) -> pd.DataFrame:
    """What the page's main figure needs of delta_p.csv, with the control drawn for the knockout's groups."""
    curves = pd.concat([curves[curves.condition != "random"], control])
    return curves[["model", *_CHOICES, "anchor", "layer", "n", "delta_p", "ci_low", "ci_high"]].round(1)


def _versions() -> Iterator[tuple[str, str]]:
    yield "python", platform.python_version()
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            yield package, metadata.version(package)

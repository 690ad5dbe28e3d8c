"""Fills the page's template. Jinja escapes all text, and data travels in a form that is never parsed as markup."""

import base64
import hashlib
import platform
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from importlib import metadata
from itertools import product
from pathlib import Path

import pandas as pd
import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from anchorprobe.config.paths import READER, StudyPaths
from anchorprobe.experiments.base import Experiment
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.report import tables
from anchorprobe.report.claims import judged
from anchorprobe.report.contents import Contents
from anchorprobe.report.embedded import USERS_TEXT, Embedded, packed
from anchorprobe.report.figures import embed_figures
from anchorprobe.report.findings import findings
from anchorprobe.report.long_answers import long_answers
from anchorprobe.report.samples import embed_samples
from anchorprobe.runtime.storage import csv_text, read_csv, read_notes, write_text
from anchorprobe.tables.describe import cautions
from anchorprobe.tables.results import Results
from anchorprobe.tables.setups import measures_listing, verdicts_listing
from anchorprobe.tables.table import gathered_tables
from anchorprobe.tables.wording import listed

HERE = Path(__file__).parent
SCRIPTS = ["scripts/page.js"]
PROBE_SCRIPTS = ["vendor/d3.min.js", "vendor/plot.umd.min.js", "scripts/charts.js", "scripts/samples.js"]
PACKAGES = ["anchorprobe", "snakemake", "torch", "transformers", "numpy", "pandas", "scipy", "scikit-learn"]
_CHOICES = ["dataset", "condition", "site", "token"]


def write_report(paths: StudyPaths, contents: Contents, experiments: Sequence[Experiment]) -> None:
    """Make report.html from the study's finished tables, figures and samples."""
    shown, embedded = contents.shown, Embedded(paths.root)
    long = long_answers(paths, contents, embedded) if contents.long_datasets else None
    probed = _probed(paths, contents, experiments, embedded) if shown.datasets else {}
    notes = {run: read_notes(paths.run(*run).samples) for run in product(shown.models, contents.datasets)}
    scripts = [(HERE / name).read_text(encoding="utf-8") for name in SCRIPTS + PROBE_SCRIPTS * bool(probed)]
    loader = FileSystemLoader(HERE / "templates")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    page = templates.get_template("page.html.jinja").render(
        **probed,
        long=long,
        shown=shown,
        subject=f"{listed(shown.models.values(), 'models')} on {listed(contents.datasets.values(), 'datasets')}",
        fewest=contents.fewest,
        checkpoints=tables.models_table(notes, contents),
        sources=tables.sources_table(notes, contents),
        reader=Checkpoint.load(paths.checkpoint(READER)) if contents.reader else None,
        prompts={model: own["prompt"] for (model, _), own in reversed(notes.items())},
        versions=dict(_versions()),
        today=date.today().isoformat(),
        config=yaml.safe_dump(contents.study, sort_keys=False, allow_unicode=True),
        embedded=embedded,
        scripts={base64.b64encode(hashlib.sha256(text.encode()).digest()).decode(): text for text in scripts},
        licences=[path.read_text(encoding="utf-8") for path in sorted(HERE.glob("vendor/*.LICENSE")) if probed],
    )
    write_text(paths.report, page)


def _probed(
    paths: StudyPaths, contents: Contents, experiments: Sequence[Experiment], embedded: Embedded
) -> dict[str, object]:
    """What the page shows of the runs with short answers."""
    shown = contents.shown
    summary, exclusions, probes, by_dataset, curves = (
        read_csv(paths.table(name)) for name in ("summary", "exclusions", "probes", "claims_by_dataset", "delta_p")
    )
    runs, claims = summary.drop_duplicates(["model", "dataset"]), _claims(paths, contents)
    probed = runs.dropna(subset="best_layer")
    results = [Results(paths.run(run.model, run.dataset), run.site, run.token) for run in probed.itertuples()]
    optional = {"detection_mean": contents.methods, "by/summary": contents.by, "setups": contents.setups}
    more = {name: read_csv(paths.table(name)) for name, wanted in optional.items() if wanted}
    offered = ["claims", "claims_by_dataset", *(name for name, one in gathered_tables().items() if one.embedded), *more]
    for name in offered + ["detection", "detection_pathways"] * bool(contents.methods):
        embedded.table(paths.table(name))
    figures, statements = (
        embed_figures(paths, contents, experiments, embedded),
        dict(claims[["claim", "statement"]].values),
    )
    found = [one.finding for one in figures.experiments.values() if one.finding]
    return {
        "gaps": read_csv(paths.table("gaps")).to_dict("records"),
        "datasets": tables.datasets_table(results, shown),
        "findings": list(findings(contents, probed, results, claims, found, more.get("detection_mean"))),
        "choices": {name: list(curves[name].unique()) for name in _CHOICES},
        "curves": packed(csv_text(_drawn(curves, read_csv(paths.table("delta_p_control"))))),
        "claims": list(judged(contents, claims, by_dataset)),
        "figures": figures,
        "detectors": tables.detectors_table(more["detection_mean"], contents) if contents.methods else None,
        "methods": tables.methods_table(contents),
        "runs": tables.runs_table(runs, results, by_dataset, shown),
        "sections": {
            name: (one.section, one.section.listing(read_csv(paths.table(name), text=USERS_TEXT), shown))
            for name, one in gathered_tables().items()
            if one.section
        },
        "setups": contents.setups
        and [measures_listing(more["setups"], shown), verdicts_listing(more["setups"], statements, shown)],
        "by": contents.by,
        "breakdown": tables.breakdown_table(more["by/summary"], shown) if contents.by else None,
        "cautions": cautions(summary, exclusions, probes),
        "resting": tables.resting_table(results, shown),
        "exclusions": tables.exclusions_table(exclusions, shown),
        "samples": embed_samples(results),
    }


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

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
from anchorprobe.figures.style import FAINT
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.report import tables
from anchorprobe.report.claims import judged
from anchorprobe.report.contents import Contents
from anchorprobe.report.embedded import USERS_TEXT, Embedded, packed
from anchorprobe.report.figures import embed_figures
from anchorprobe.report.findings import findings
from anchorprobe.report.keys import pathway_keys
from anchorprobe.report.long_answers import long_answers
from anchorprobe.report.rules import WITH_CONTROL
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
    for name in ["claims", "claims_by_dataset", "exclusions", *more]:
        embedded.table(paths.table(name))
    embedded.numbers("runs.csv", numbers := tables.run_numbers(runs, by_dataset))
    sections = {
        name: (one.section, one.section.listing(read_csv(path, text=USERS_TEXT), shown), embedded.table(path))
        for name, one in gathered_tables().items()
        if one.section
        for path in [paths.table(name)]
    }
    figures = embed_figures(paths, contents, experiments, results, curves, embedded)
    statements = dict(claims[["claim", "statement"]].values)
    found = [one.finding for one in figures.experiments.values() if one.finding]
    return {
        "gaps": read_csv(paths.table("gaps")).to_dict("records"),
        "datasets": tables.datasets_table(results, shown),
        "findings": list(findings(contents, probed, results, claims, found, more.get("detection_mean"))),
        "choices": {name: list(curves[name].unique()) for name in _CHOICES},
        "curves": packed(csv_text(_drawn(curves, read_csv(paths.table("delta_p_control"))))),
        "keys": {name: pathway_keys(contents.on_page, name) for name in curves.condition.unique()},
        "faint": FAINT,
        "claims": list(judged(contents, claims, by_dataset.merge(runs[["model", "dataset", "test_rows"]], how="left"))),
        "with_control": WITH_CONTROL,
        "figures": figures,
        "detectors": tables.detectors_table(more["detection_mean"], contents) if contents.methods else None,
        "detected_runs": more["detection_mean"].runs[0] if contents.methods else 0,
        "methods": tables.methods_table(contents),
        "runs": tables.runs_table(numbers, shown),
        "sections": sections,
        "whole_tables": [embedded.table(paths.table(name)) for name in _whole_tables(contents)],
        "setups": contents.setups
        and [measures_listing(more["setups"], shown), verdicts_listing(more["setups"], statements, shown)],
        "by": contents.by,
        "breakdown": tables.breakdown_table(more["by/summary"], shown) if contents.by else None,
        "cautions": cautions(summary, exclusions, probes),
        "resting": tables.resting_table(results, shown),
        "exclusions": tables.exclusions_table(exclusions, shown),
        "samples": embed_samples(results),
    }


def _whole_tables(contents: Contents) -> list[str]:
    """Those of the study's tables that hold more than the page shows in any one place."""
    gathered = [name for name, one in gathered_tables().items() if one.embedded and not one.section]
    optional = {
        "detection": contents.methods,
        "detection_pathways": contents.methods,
        "robustness": contents.robustness,
    }
    return [*gathered, *contents.experiments, *(name for name, wanted in optional.items() if wanted)]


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
    return curves.assign(split="test")[
        ["model", *_CHOICES, "split", "anchor", "layer", "n", "delta_p", "ci_low", "ci_high"]
    ].round(1)


def _versions() -> Iterator[tuple[str, str]]:
    yield "python", platform.python_version()
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            yield package, metadata.version(package)

"""Fills the page's template. Jinja escapes all text, and the samples travel as JSON that is never parsed as markup."""

import base64
import hashlib
import io
import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from anchorprobe.s7_tables.describe import cautions
from anchorprobe.s7_tables.detection import METHODS
from anchorprobe.s7_tables.results import Results
from anchorprobe.s8_figures.layouts import DETECTOR_LAYOUTS, LAYOUTS
from anchorprobe.s9_report.samples import browsable
from anchorprobe.storage import StrPath, read_csv, read_table, replacing

HERE = Path(__file__).parent
WIDEST = 1600  # pixels; the files in figures/ keep their full size
PACKAGES = ["anchorprobe", "snakemake", "torch", "transformers", "numpy", "pandas", "scipy", "scikit-learn", "diptest"]


def write_report(results: Path, settings: dict[str, Any], output: StrPath) -> None:
    shown = settings["figure"]
    models, datasets = dict(shown["models"]), dict(shown["datasets"])
    names = ("summary", "exclusions", "probes", "claims")
    summary, exclusions, probes, claims = (read_csv(results / "tables" / f"{name}.csv") for name in names)
    runs = summary.drop_duplicates(["model", "dataset"])
    browser = [
        {
            "model": run.model,
            "dataset": run.dataset,
            "rows": browsable(Results(results / "runs" / run.model / run.dataset, run.site, run.token, settings)),
        }
        for run in runs.itertuples()
    ]
    first_runs = runs.drop_duplicates("model")
    prompts = {
        run.model: read_table(results / "runs" / run.model / run.dataset / "samples.parquet").attrs["prompt"]
        for run in first_runs.itertuples()
    }
    means = results / "tables" / "detection_mean.csv"
    script = (HERE / "browser.js").read_text(encoding="utf-8")
    templates = Environment(loader=FileSystemLoader(HERE), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.filters["figure"] = _number
    page = templates.get_template("page.html.jinja").render(
        models=models,
        datasets=datasets,
        shown=shown,
        fewest=settings["study"]["experiments"]["fewest"],
        claims=_claims(claims),
        runs=runs.to_dict("records"),
        cautions=cautions(summary, exclusions, probes),
        exclusions=exclusions.to_dict("records"),
        sections=_sections(results, settings),
        detection=read_csv(means).to_dict("records") if settings["study"]["detectors"] else [],
        methods=METHODS,
        checkpoints=first_runs.to_dict("records"),
        sources=runs.drop_duplicates("dataset").to_dict("records"),
        prompts=prompts,
        versions=dict(_versions()),
        config=yaml.safe_dump(settings["study"], sort_keys=False, allow_unicode=True),
        browser=browser,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with replacing(output) as scratch:
        scratch.write_text(page, encoding="utf-8", newline="\n")


def _claims(claims: pd.DataFrame) -> list[list[dict[str, Any]]]:
    """For each claim and model, its rows by the kind of test."""
    return [
        [{row["test"]: row for row in rows.to_dict("records")} for _, rows in claim.groupby("model", sort=False)]
        for _, claim in claims.groupby("claim", sort=False)
    ]


def _sections(results: Path, settings: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    def figure(heading: str, caption: str, file: str, table: str) -> dict[str, Any]:
        return {"heading": heading, "caption": caption, "table": table, **_image(results / "figures" / f"{file}.png")}

    main = []
    for name, options in settings["figures"].items():
        where = f"Site {options['site']}, token {options['token']}."
        cut = "as many random other tokens" if options["condition"] == "random" else "the key words"
        curves = (
            f"The change in the probe's confidence when attention to {cut} is cut, for samples whose verdict flips "
            f"(solid) and the rest (dashed). The gap between them holds by construction. {where}"
        )
        shares = (
            f"How many verdicts the knockout flips, beside its random control, and how good the probes are. {where}"
        )
        main.append(figure(f"ΔP by layer: {name}", curves, name, f"figures/{name}.csv"))
        main.append(figure(f"Companion: {name}", shares, f"{name}.companion", f"figures/{name}.companion.csv"))
    experiments = [
        figure(layout.heading, layout.caption, f"experiments/{name}", f"tables/{name}.csv")
        for name, layout in LAYOUTS.items()
        if settings["study"]["experiments"][name]
    ]
    detectors = [
        figure(layout.heading, layout.caption, f"detectors/{name}", f"figures/detectors/{name}.csv")
        for name, layout in DETECTOR_LAYOUTS.items()
        if settings["study"]["detectors"]
    ]
    return {"Knockout": main, "Experiments": experiments, "Detectors": detectors}


def _image(path: Path) -> dict[str, Any]:
    """With 256 colours a plot looks the same at a third of the size."""
    with Image.open(path) as original:
        image = original.convert("RGB")
    image.thumbnail((WIDEST, image.height))
    image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(buffer := io.BytesIO(), "PNG")
    return {"data": base64.b64encode(buffer.getvalue()).decode(), "width": image.width, "height": image.height}


def _number(value: float) -> str:
    return "–" if pd.isna(value) else f"{value:.{2 if abs(value) < 1 else 1}f}".replace("-", "−")


def _versions() -> Iterator[tuple[str, str]]:
    yield "python", platform.python_version()
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            yield package, metadata.version(package)

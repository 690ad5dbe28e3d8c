"""Fills the page's template. Jinja escapes all text, and the samples travel as JSON that is never parsed as markup."""

import base64
import hashlib
import io
import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import pandas as pd
import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from anchorprobe.config.paths import StudyPaths
from anchorprobe.figures.layout import DETECTOR_LAYOUTS
from anchorprobe.report.contents import Contents
from anchorprobe.report.samples import browsable
from anchorprobe.runtime.storage import read_csv, read_notes, replacing
from anchorprobe.tables.describe import cautions
from anchorprobe.tables.results import Results

HERE = Path(__file__).parent
WIDEST = 1600  # pixels; the files in figures/ keep their full size
PACKAGES = ["anchorprobe", "snakemake", "torch", "transformers", "numpy", "pandas", "scipy", "scikit-learn"]


def write_report(paths: StudyPaths, contents: Contents) -> None:
    """Make report.html from the study's finished tables, figures and samples."""
    shown = contents.shown
    names = ("summary", "exclusions", "probes", "claims", "gaps")
    summary, exclusions, probes, claims, gaps = (read_csv(paths.table(name)) for name in names)
    claims["holds"] = ""
    if contents.robustness:
        keys, varied = ["claim", "model", "test"], read_csv(paths.table("robustness"))
        claims["holds"] = claims[keys].join(varied.groupby(keys).holds.first(), on=keys).holds.fillna("")
    runs = summary.drop_duplicates(["model", "dataset"])
    probed = runs.dropna(subset="best_layer").itertuples()
    results = [Results(paths.run(run.model, run.dataset), run.site, run.token) for run in probed]
    browser = [{"model": run.paths.model, "dataset": run.paths.dataset, "rows": browsable(run)} for run in results]
    resting = [
        {"model": run.paths.model, "dataset": run.paths.dataset, "n": len(run.rests_on)}
        | {source: 100 * (run.rests_on == source).mean() for source in ("question", "passage", "both", "answer")}
        for run in results
        if len(run.rests_on)
    ]
    first_runs = runs.drop_duplicates("model")
    prompts = {
        run.model: read_notes(paths.run(run.model, run.dataset).samples)["prompt"] for run in first_runs.itertuples()
    }
    script = (HERE / "browser.js").read_text(encoding="utf-8")
    templates = Environment(loader=FileSystemLoader(HERE), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.filters["figure"] = _number
    templates.filters["whole"] = lambda value: "–" if pd.isna(value) else int(value)
    page = templates.get_template("page.html.jinja").render(
        models=shown.models,
        datasets=shown.datasets,
        gaps=gaps.to_dict("records"),
        shown=shown,
        fewest=contents.fewest,
        claims=_claims(claims),
        runs=runs.to_dict("records"),
        cautions=cautions(summary, exclusions, probes),
        exclusions=exclusions.to_dict("records"),
        sections=_sections(paths, contents),
        detection=read_csv(paths.table("detection_mean")).to_dict("records") if contents.methods else [],
        methods=contents.methods,
        sites=list(summary.site.unique()),
        checkpoints=runs.drop_duplicates(["model", "dtype", "device"]).to_dict("records"),
        sources=runs.drop_duplicates("dataset").to_dict("records"),
        prompts=prompts,
        versions=dict(_versions()),
        config=yaml.safe_dump(contents.study, sort_keys=False, allow_unicode=True),
        browser=browser,
        resting=resting,
        heads=_head_counts(paths) if "heads" in contents.experiments else [],
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with replacing(paths.report) as scratch:
        scratch.write_text(page, encoding="utf-8", newline="\n")


def _claims(claims: pd.DataFrame) -> list[list[dict[str, object]]]:
    """For each claim and model, its rows by the kind of test."""
    return [
        [{row["test"]: row for row in rows.to_dict("records")} for _, rows in claim.groupby("model", sort=False)]
        for _, claim in claims.groupby("claim", sort=False)
    ]


def _head_counts(paths: StudyPaths) -> list[dict[str, object]]:
    """For each run, the rows of tables/heads.csv that sum it up, by their measure and condition."""
    table = read_csv(paths.table("heads")).query("measure in ['rank_agreement', 'heads_for_half']")
    runs = table.groupby(["model", "dataset"], sort=False)
    return [{row["condition"]: row for row in rows.to_dict("records")} for _, rows in runs]


def _sections(paths: StudyPaths, contents: Contents) -> dict[str, list[dict[str, object]]]:
    """The figures of each section, each with its heading, caption, image and a link to its numbers."""

    def figure(heading: str, caption: str, name: str, table: Path | None = None) -> dict[str, object]:
        link = (table or paths.figure(name).csv).relative_to(paths.root).as_posix()
        return {"heading": heading, "caption": caption, "table": link, **_image(paths.figure(name).png)}

    main = []
    for name, options in contents.figures.items():
        where = f"Site {options.site}, token {options.token}."
        cut = {"random": "as many random other tokens", "context": "the passage"}.get(
            options.condition, "the key words"
        )
        curves = (
            f"The change in the probe's confidence when attention to {cut} is cut, for samples whose verdict flips "
            f"(solid) and the rest (dashed). The gap between them holds by construction. {where}"
        )
        shares = (
            "How many verdicts the knockout flips beside its random control, the two ΔP curves, each sample's logit "
            "after against before, and how good the probes are. The dotted lines follow from one mechanism, in which "
            f"all samples keep the same share of their logit: only what departs from them needs more. {where}"
        )
        main.append(figure(f"ΔP by layer: {name}", curves, name))
        main.append(figure(f"Companion: {name}", shares, f"{name}.companion"))
    experiments = [
        figure(heading, caption, f"experiments/{name}", paths.table(name))
        for name, (heading, caption) in contents.experiments.items()
        if name != "passages" or len(read_csv(paths.table(name)))
    ]
    if contents.robustness:
        caption = "Each claim's verdict when one choice is changed: the probe's recipe, the site, the cut or the token."
        experiments.append(figure("Robustness", caption, "experiments/robustness", paths.table("robustness")))
    detectors = [
        figure(layout.heading, layout.caption, f"detectors/{name}")
        for name, layout in DETECTOR_LAYOUTS.items()
        if contents.methods
    ]
    return {"Knockout": main, "Experiments": experiments, "Detectors": detectors}


def _image(path: Path) -> dict[str, object]:
    """The PNG as base64, with its size. It is reduced to 256 colours, which look the same at a third of the bytes."""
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

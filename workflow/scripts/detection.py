from pathlib import Path

from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.s7_tables import detection
    from anchorprobe.s7_tables.latex import detection_latex
    from anchorprobe.s7_tables.results import study_table
    from anchorprobe.s8_figures.detectors import write_comparison, write_transfer
    from anchorprobe.s8_figures.evidence import write_evidence
    from anchorprobe.s8_figures.layouts import DETECTOR_LAYOUTS
    from anchorprobe.storage import replacing, write_csv

    results, options = Path(job.config["results_dir"]), settings["figure"]
    tables = {
        "detection": detection.detection_table(results / "runs", settings),
        "pathways": study_table(detection.pathways, results / "runs", settings),
        "coverage": study_table(detection.coverage, results / "runs", settings),
        "transfer": detection.transfer_table(results / "runs", settings),
    }
    for name, table in (tables | {"mean": detection.mean_over_runs(tables["detection"])}).items():
        write_csv(job.output[name], table)
    with replacing(job.output.latex) as scratch:
        scratch.write_text(detection_latex(tables["detection"], options), encoding="utf-8")

    def paths(name: str) -> dict[str, str]:
        return {kind: f"{results}/figures/detectors/{name}.{kind}" for kind in ("pdf", "png", "csv")}

    write_comparison(tables["detection"], options, paths("comparison"))
    write_transfer(tables["transfer"], options, paths("transfer"))
    for name in ("coverage", "pathways"):
        write_evidence(tables[name], DETECTOR_LAYOUTS[name], options, paths(name))


run(main, snakemake)

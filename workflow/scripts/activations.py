from pathlib import Path

from job import Job, Settings, open_session, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.s3_spans.samples import require_both_classes
    from anchorprobe.s4_activations.collect import collect_activations
    from anchorprobe.storage import read_table

    samples, index = read_table(job.input.samples), Path(job.output.activations)
    require_both_classes(samples, "/".join(job.wildcards))
    renormalise = settings.get("renormalise", True)
    collect_activations(samples, open_session(job), settings["sites"], settings["tokens"], index, renormalise)


run(main, snakemake)

from pathlib import Path

from job import Job, Settings, open_session, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.detectors.passes import store_features
    from anchorprobe.s3_spans.samples import require_both_classes, usable
    from anchorprobe.storage import read_table

    samples = read_table(job.input.samples)
    require_both_classes(samples, "/".join(job.wildcards))
    store_features(usable(samples), open_session(job), settings["sites"], Path(job.output.index))


run(main, snakemake)

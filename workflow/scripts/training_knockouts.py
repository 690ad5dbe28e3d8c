from pathlib import Path

from job import Job, Settings, open_session, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.s3_spans.samples import require_both_classes
    from anchorprobe.s4_activations.collect import collect_training_knockouts
    from anchorprobe.storage import read_table

    samples, index = read_table(job.input.samples), Path(job.output.index)
    require_both_classes(samples, "/".join(job.wildcards))
    site, token = settings["site"], settings["token"]
    collect_training_knockouts(samples, open_session(job), site, token, index, settings["renormalise"])


run(main, snakemake)

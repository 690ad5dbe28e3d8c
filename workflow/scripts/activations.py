from pathlib import Path

from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.checkpoints import Checkpoint
    from anchorprobe.engine.session import Session
    from anchorprobe.options import ComputeOptions
    from anchorprobe.s3_spans.samples import require_both_classes
    from anchorprobe.s4_activations.collect import collect_activations
    from anchorprobe.storage import read_table

    samples = read_table(job.input.samples)
    require_both_classes(samples, "/".join(job.wildcards))
    session = Session(Checkpoint.load(job.input.checkpoint), settings["dtype"], ComputeOptions(**job.config["compute"]))
    collect_activations(samples, session, settings["sites"], settings["tokens"], Path(job.output.activations))


run(main, snakemake)

from pathlib import Path

from job import Job, Settings, open_session, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.detectors.passes import store_p_true
    from anchorprobe.options import PromptOptions
    from anchorprobe.s3_spans.samples import require_both_classes, usable
    from anchorprobe.storage import read_table

    samples = read_table(job.input.samples)
    require_both_classes(samples, "/".join(job.wildcards))
    test = usable(samples).query("split == 'test'")
    store_p_true(test, open_session(job), PromptOptions(**settings["prompt"]), Path(job.output.index))


run(main, snakemake)

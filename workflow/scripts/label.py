from pathlib import Path

from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.options import LabelOptions
    from anchorprobe.s3_spans.samples import label_samples
    from anchorprobe.storage import read_table, write_table

    questions, spans = read_table(job.input.questions), read_table(job.input.spans)
    options, replies = LabelOptions(**settings["labels"]), Path(job.config["results_dir"], "replies")
    write_table(job.output.samples, label_samples(questions, spans, options, replies))


run(main, snakemake)

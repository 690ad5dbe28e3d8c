from pathlib import Path

from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.checkpoints import Checkpoint
    from anchorprobe.options import SpanOptions
    from anchorprobe.s3_spans.answer import Reader
    from anchorprobe.s3_spans.exact_tokens import find_exact_tokens
    from anchorprobe.storage import read_table, write_table

    options, shards = SpanOptions(**settings["spans"]), Path(job.output.spans).with_suffix("")
    reader = Reader(Checkpoint.load(job.input.reader)) if options.answer == "reader" else None
    answers, replies = read_table(job.input.answers), Path(job.config["results_dir"], "replies")
    write_table(job.output.spans, find_exact_tokens(answers, options, reader, settings["seed"], shards, replies))


run(main, snakemake)

from pathlib import Path

from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.options import Columns, SplitOptions
    from anchorprobe.s1_questions.prepare import prepare_questions
    from anchorprobe.storage import read_json, write_table

    source = Path(job.input.rows) if job.input else job.wildcards.dataset
    columns, splits = Columns(**settings["columns"]), SplitOptions(**settings["splits"])
    questions = prepare_questions(source, columns, settings["separator"], settings["samples"], splits, settings["seed"])
    described = settings["source"] or "{repository}@{revision}".format(**read_json(job.input.source))
    write_table(job.output.questions, questions, source=described)


run(main, snakemake)

from pathlib import Path

from job import Job, Settings, open_session, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.s2_answers.generate import generate_answers
    from anchorprobe.storage import read_table, write_table

    session, shards = open_session(job, decoding=True), Path(job.output.answers).with_suffix("")
    answers = generate_answers(read_table(job.input.prompts), session, settings["max_new_tokens"], shards)
    write_table(job.output.answers, answers)


run(main, snakemake)

from pathlib import Path

from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.checkpoints import Checkpoint
    from anchorprobe.engine.session import Session
    from anchorprobe.options import ComputeOptions
    from anchorprobe.s2_answers.generate import generate_answers
    from anchorprobe.storage import read_table, write_table

    model, compute = Checkpoint.load(job.input.checkpoint), ComputeOptions(**job.config["compute"])
    session = Session(model, settings["dtype"], compute, decoding=True)
    shards = Path(job.output.answers).with_suffix("")
    answers = generate_answers(read_table(job.input.prompts), session, settings["max_new_tokens"], shards)
    write_table(job.output.answers, answers)


run(main, snakemake)

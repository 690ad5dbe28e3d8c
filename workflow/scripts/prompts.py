from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.checkpoints import Checkpoint
    from anchorprobe.options import PromptOptions
    from anchorprobe.s2_answers.prompts import load_tokenizer, tokenize_prompts
    from anchorprobe.storage import read_table, write_table
    from anchorprobe.study import FREE_FORM

    model, options = Checkpoint.load(job.input.checkpoint), PromptOptions(**settings["prompt"])
    questions = read_table(job.input.questions)
    if job.wildcards.dataset.endswith(FREE_FORM):  # the model answers anew
        questions = questions.drop(columns="given", errors="ignore")
    prompts = tokenize_prompts(questions, load_tokenizer(model), options, model.max_positions)
    write_table(job.output.prompts, prompts)


run(main, snakemake)

from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.options import Columns, HubOptions
    from anchorprobe.s1_questions.hub import download_any, download_benchmark

    files = job.output.rows, job.output.source
    if "hub" in settings:
        download_any(HubOptions(**settings["hub"]), settings["revision"], Columns(**settings["columns"]), *files)
    else:
        download_benchmark(job.wildcards.dataset, settings["revision"], *files)


run(main, snakemake, online=True)

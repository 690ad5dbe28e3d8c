from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.s7_tables.curves import anchor_curve, labelled
    from anchorprobe.settings import sites_and_tokens
    from anchorprobe.storage import read_table, write_csv

    run_keys = {"model": job.wildcards.model, "dataset": job.wildcards.dataset}
    for slot, (site, token) in enumerate(sites_and_tokens(settings)):
        curve = anchor_curve(read_table(job.input.knockout[slot]), job.wildcards.anchor)
        write_csv(job.output.curves[slot], labelled(curve, **run_keys, site=site, token=token))


run(main, snakemake)

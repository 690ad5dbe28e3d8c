from functools import partial
from pathlib import Path

from job import Job, Settings, open_session, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.experiments import CATALOGUE, function
    from anchorprobe.s6_interventions.run import Run
    from anchorprobe.storage import write_table

    measure = function("s6_interventions", CATALOGUE[job.wildcards.experiment].measure)
    shards = Path(job.output.results).with_suffix("")
    results = measure(Run(Path(job.input.samples).parent, settings, shards, partial(open_session, job)))
    write_table(job.output.results, results, site=settings["site"], token=settings["token"])


run(main, snakemake)

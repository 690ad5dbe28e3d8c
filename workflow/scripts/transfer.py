from pathlib import Path

from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.detectors.build import transfer
    from anchorprobe.detectors.pool import Pool
    from anchorprobe.storage import write_table

    folder = Path(job.output.scores).parent
    pools = [Pool(folder, settings, folder, datasets=[dataset]) for dataset in settings["datasets"]]
    detectors = {Path(path).parent.name: Path(path).parent for path in job.input.detectors}
    write_table(job.output.scores, transfer(pools, detectors))


run(main, snakemake)

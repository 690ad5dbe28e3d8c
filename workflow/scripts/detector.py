from functools import partial
from pathlib import Path

from job import Job, Settings, open_session, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.checkpoints import Checkpoint
    from anchorprobe.detectors.build import build_detector
    from anchorprobe.detectors.pool import Pool
    from anchorprobe.storage import write_table

    run_folder = Path(job.output.scores).parent
    pool = Pool(
        run_folder.parent, settings, run_folder / "reweighting", partial(open_session, job), settings["datasets"]
    )
    reader = Checkpoint.load(job.input.reader) if settings["spans"]["answer"] == "reader" else None
    write_table(job.output.scores, build_detector(pool, reader, Path(job.output.description).parent))


run(main, snakemake)

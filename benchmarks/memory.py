"""Each job's time, and the peak memory of its worker by then, at one full shard of samples and at ten times as many."""

from pathlib import Path

from anchorprobe.runtime.shards import SHARD_ROWS
from benchmarks.printing import Rows
from benchmarks.studies import anchorprobe, finished_jobs
from benchmarks.workload import Workload

RULES = ["generate", "exact_tokens", "activations", "probes", "knockout", "tables"]


def measure(workload: Workload) -> Rows:
    base = len(workload.questions(10 * SHARD_ROWS)) // 10
    own = isinstance(workload.source, Path)
    usage = {}
    for samples in (base, 10 * base):
        folder = workload.folder / f"memory-{samples}"
        study = {
            "samples": samples,
            "models": {"model": {"id": str(workload.checkpoint.folder.absolute())}},
            "datasets": {"own": {"path": str(Path(workload.source).absolute())}} if own else {workload.source: {}},
            "experiments": False,
            "detectors": False,
            "compute": {"device": "cpu"},
        }
        anchorprobe(folder, study, "run")
        usage[samples] = finished_jobs(folder / "results").groupby("rule").max()
    return [
        {"job": rule}
        | {f"peak MB at {samples}": f"{jobs.peak_mb[rule]:.0f}" for samples, jobs in usage.items()}
        | {"ratio": f"{usage[10 * base].peak_mb[rule] / usage[base].peak_mb[rule]:.2f}"}
        | {f"seconds at {samples}": f"{jobs.seconds[rule]:.0f}" for samples, jobs in usage.items()}
        for rule in RULES
    ]

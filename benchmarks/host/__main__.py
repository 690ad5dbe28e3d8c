"""Measures the host's work on thin models, here and in the earlier release, and simulates the paper's study from it."""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pandas as pd

from anchorprobe.study.costs import Costs, core_gflops, costly_jobs
from anchorprobe.study.needs import known_size
from anchorprobe.study.reading import parse_study
from anchorprobe.study.workload import Workloads
from benchmarks.host import simulate
from benchmarks.host.measure import measured_jobs
from benchmarks.host.thin import thin_study
from benchmarks.printing import print_table
from benchmarks.studies import EARLIER, Release


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host", description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=["4096x32", "8192x80"], metavar="WIDTHxLAYERS")
    parser.add_argument("--rows", type=int, help="default: the paper's")
    parser.add_argument("--tflops", type=float, nargs="+", default=[100, 400], help="the rates of a simulated GPU")
    parser.add_argument("--folder", type=Path, help="keeps the studies, so that a second call runs only those missing")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).absolute()
        folder.mkdir(exist_ok=True)
        releases = {"old": Release.earlier(folder / "earlier"), "new": Release()}
        shapes = {name: tuple(map(int, name.split("x"))) for name in options.shapes}
        studies = {name: thin_study(folder / name, *shape, options.rows) for name, shape in shapes.items()}
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:  # side by side, since a machine's speed drifts
            runs = {
                (name, key): pool.submit(measured_jobs, release, study, folder / name / key)
                for name, study in studies.items()
                for key, release in releases.items()
            }
        old, new = ({shape: runs[name, key].result() for name, shape in shapes.items()} for key in releases)
        for name, shape in shapes.items():
            planned = _planned(studies[name] | {"results_dir": str(folder / name / "new/results")})
            _print_shape(name, old[shape], new[shape], planned)
        _print_paper(old, new, simulate.paper_jobs(folder), options.tflops)


def _print_shape(name: str, old: pd.DataFrame, new: pd.DataFrame, planned: float) -> None:
    columns = {
        f"core-seconds, {EARLIER}": simulate.host_seconds(old, False),
        "now, with the fitting": simulate.host_seconds(new, False),
        "now, beside a GPU": simulate.host_seconds(new, new.launches > 0),
        **{
            f"{what}, {title}": jobs[column] / unit
            for what, column, unit in [("MB copied", "copied_bytes", 1e6), ("copies", "copies", 1)]
            for title, jobs in [(EARLIER, old), ("now", new)]
        },
    }
    table = pd.DataFrame(columns).fillna(0).groupby(lambda job: job.partition("/")[0]).sum()
    table = table.sort_values(table.columns[0], ascending=False)
    table.loc["all"] = table.sum()
    print_table(name, table.round().astype(int).rename_axis("rule").reset_index().to_dict("records"))
    print(f"\nPeak MB: {old.peak_mb.max():.0f} in {EARLIER}, and {new.peak_mb.max():.0f} now.")
    print(f"`plan` expects {planned:.0f} core-seconds without a GPU.")


def _planned(config: dict[str, object]) -> float:
    study = parse_study(config)
    costs = Costs(study, {"thin": known_size(study, "thin")}, Workloads(study), cores=1, gpus=0)
    works = [costs.work(rule, wildcards) for rule, wildcards in costly_jobs(study)]
    return sum(work.host + work.fitting / core_gflops() for work in works)


def _print_paper(
    old: simulate.Measured, new: simulate.Measured, jobs: list[simulate.PaperJob], rates: list[float]
) -> None:
    def hours(measured: simulate.Measured, has_gpu: bool) -> str:
        starting, importing = simulate.overhead_seconds(measured)
        works = [(job, simulate.scaled(measured, job)) for job in jobs]
        seconds = sum(starting + simulate.host_seconds(work, has_gpu and job.in_worker) for job, work in works)
        return f"{(seconds + importing * len(simulate.STUDY.models)) / 3600:.2f}"

    totals = {
        EARLIER: hours(old, False),
        "now, with the fitting": hours(new, False),
        "now, beside a GPU": hours(new, True),
    }
    print_table("The host's core-hours, scaled to the paper's study", [totals])
    results = {rate: simulate.simulate(new, jobs, rate) for rate in rates}
    rows = [
        {"TFLOP/s of a GPU": f"{rate:.0f}", "minutes": f"{seconds / 60:.1f}", "cards busy": f"{busy:.0%}"}
        for rate, (seconds, busy) in results.items()
    ]
    print_table(f"A simulation of the paper's study on {simulate.GPUS} GPUs and {simulate.CORES} cores", rows)


if __name__ == "__main__":
    main()

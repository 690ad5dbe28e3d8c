"""A study through a real SLURM. `make slurm-test` starts the cluster; the default tests leave this file out."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
from studies import Project, tiny_study
from tiny import save_model

# The test cluster has no accounting database, without which sacct hangs.
QUICK = ["--slurm-status-command", "squeue", "--slurm-init-seconds-before-status-checks", "2"]
QUICK += ["--seconds-between-status-checks", "2", "--latency-wait", "5"]


def submitted():
    fields = "--Format=JobID:|,Comment:|,State:|,MinMemory:|,tres-per-job:|,TimeLimit:|"
    lines = subprocess.check_output(["squeue", "--noheader", "--states=all", fields], text=True).splitlines()
    jobs = pd.DataFrame([line.split("|")[:6] for line in lines], columns=["id", "job", "state", "mem", "gpus", "time"])
    return jobs.sort_values("id", key=lambda ids: ids.astype(int))


def test_a_study_survives_a_cancelled_job_and_equals_a_local_run(tmp_path, warm):
    config = tiny_study(tmp_path) | {"results_dir": "results", "compute": {"threads": 1}}
    config["models"]["two"] = {"id": save_model(tmp_path / "two", "qwen3"), "gpus": 2}
    cluster = Project(tmp_path, config)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(cluster.run, "--slurm", *QUICK)
        log = cluster.results / "logs/generate/one/mine.log"
        while not run.done() and not (log.exists() and "Leased" in log.read_text()):
            time.sleep(0.1)
        assert not run.done(), run.result()
        subprocess.run(["scancel", submitted().query("job.str.contains('generate.*one')").id.item()], check=True)
        run.result()

    jobs = submitted()
    print(jobs.to_string())
    rules = {re.match(r"rule_(.+?)(_wildcards|$)", job)[1] for job in jobs.job}
    assert rules == {"generate", "exact_tokens", "activations", "probes", "knockout", "tables", "claims", "report"}
    first, retry = jobs[jobs.job.str.contains("generate.*one")].itertuples()
    assert (first.state, first.mem, first.time) == ("CANCELLED", "9000M", "16:00")
    assert (retry.state, retry.mem, retry.time) == ("COMPLETED", "18000M", "32:00")
    assert list(jobs[jobs.job.str.contains("activations")].sort_values("job").gpus.str[-1]) == ["1", "2"]
    assert set(jobs[jobs.job.str.contains("probes")].gpus) == {"N/A"}
    assert re.search(r"Leased GPUs: \d,\d\n", (cluster.results / "logs/activations/two/mine.log").read_text())

    local = Project(tmp_path, config | {"results_dir": "local"}, warm)
    local.run()
    assert (cluster.results / "tables/delta_p.csv").read_text() == (local.results / "tables/delta_p.csv").read_text()

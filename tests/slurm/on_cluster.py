"""A study through a real SLURM. `make slurm-test` starts the cluster; the default tests leave this file out."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
from studies import Project, only, tiny_study
from tiny import made_up_questions, save_model, write_jsonl

# The test cluster has no accounting database, without which sacct hangs.
QUICK = ["--slurm-status-command", "squeue", "--slurm-init-seconds-before-status-checks", "2"]
QUICK += ["--seconds-between-status-checks", "2", "--latency-wait", "5"]


def submitted():
    fields = "--Format=JobID:|,Comment:|,State:|,MinMemory:|,tres-per-job:|,Partition:|"
    lines = subprocess.check_output(["squeue", "--noheader", "--states=all", fields], text=True).splitlines()
    jobs = pd.DataFrame(
        [line.split("|")[:6] for line in lines], columns=["id", "job", "state", "mem", "gpus", "partition"]
    )
    return jobs.sort_values("id", key=lambda ids: ids.astype(int))


def test_a_study_survives_a_preempted_job_and_equals_a_local_run(tmp_path, warm):
    config = tiny_study(tmp_path) | {"results_dir": "results", "setups": {"again": {"splits": {"seed": 1}}}}
    config["compute"] = {"threads": 1, "gpu_partition": "cards", "cpu_partition": "cores"}
    config["models"]["two"] = {"id": save_model(tmp_path / "two", "qwen3"), "gpus": 2}
    config["datasets"]["more"] = {"path": write_jsonl(tmp_path / "more.jsonl", made_up_questions(80, seed=3))}
    config |= {"experiments": only("answer_only"), "detectors": {"seeds": 1, "pr": False}}
    cluster = Project(tmp_path, config)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(cluster.run, "--slurm", *QUICK)
        logs = cluster.results / "logs/generate/one"
        while not run.done() and not any("Leased" in log.read_text() for log in logs.glob("*.log")):
            time.sleep(0.1)
        assert not run.done(), run.result()
        subprocess.run(["sbatch", "--partition=urgent", "--gpus=4", "--output=/dev/null", "--wrap=true"], check=True)
        run.result()

    jobs = submitted().query("partition != 'urgent'")
    print(jobs.to_string())
    on_gpus = jobs[jobs.gpus != "N/A"]
    assert set(on_gpus.partition) == {"cards"} and set(jobs.partition.drop(on_gpus.index)) == {"cores"}
    phases = on_gpus.job.str.extract(r"((?:answers|passes|interventions)_(?:one|two))")[0]
    assert (on_gpus.state != "PREEMPTED").sum() == phases.nunique() == 6  # three for each model
    assert list(on_gpus.gpus.str[-1]) == ["1" if phase.endswith("one") else "2" for phase in phases]
    first, retry = on_gpus[phases == "answers_one"].itertuples()
    assert (first.state, retry.state) == ("PREEMPTED", "COMPLETED") and int(retry.mem[:-1]) == 2 * int(first.mem[:-1])
    logs = [log.read_text() for log in cluster.results.glob("logs/*/two/**/*.log")]
    assert sum(len(re.findall(r"Loaded \w+ForCausalLM", text)) for text in logs) <= 3
    assert any(re.search(r"Leased GPUs: \d,\d\n", text) for text in logs)

    local = Project(tmp_path, config | {"results_dir": "local"}, warm)
    local.run()
    assert all(cluster.tables()[name] == local.tables()[name] for name in ("delta_p.csv", "setups.csv"))

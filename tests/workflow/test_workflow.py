"""Whole studies: what they write, and how they fail."""

import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from recompute import assert_knockout_is_literal
from studies import ENV, ROOT, Project, rules_of, tiny_study
from tiny import save_model, save_reader
from transformers import AutoModelForCausalLM
from warm import request

SITES, TOKENS = ["resid", "mlp", "attn"], ["final", "answer_last", "answer_before"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, warm):
    """Two shards, a sliding window, the reader, and every site and token."""
    folder = tmp_path_factory.mktemp("finished")
    project = Project(folder, tiny_study(folder, samples=300), warm)
    project.config["models"]["one"]["id"] = save_model(folder / "windowed", "mistral", sliding_window=12)
    project.config |= {
        "probe": {"sites": SITES, "tokens": TOKENS, "c": [0.1]},
        "spans": {"reader": save_reader(folder / "reader")},
        "prompt": {"max_new_tokens": 3},
        "compute": {},
    }
    project.run("--resources", "gpu=4", "--scheduler", "ilp")
    return project


@pytest.mark.parametrize(("site", "token"), list(zip(SITES, TOKENS, strict=True)))
def test_stored_probabilities_equal_the_literal_procedure(finished, site, token):
    model = AutoModelForCausalLM.from_pretrained(finished.config["models"]["one"]["id"])
    assert_knockout_is_literal(finished.results / "runs/one/mine", model, site, token, rows=8)


def test_the_table_follows_from_the_stored_probabilities(finished):
    run = finished.results / "runs/one/mine"
    samples = pd.read_parquet(run / "samples.parquet")
    knockout = pd.read_parquet(run / "mlp.final/knockout.parquet")
    assert set(knockout.id) == set(samples.id[(samples.split == "test") & samples.excluded.isna()])
    table = pd.read_csv(finished.results / "tables/delta_p.csv").query("site == 'mlp' and token == 'final'")
    assert len(table) == 2 * 2 * 3 and (table.n > 1).sum() > 6
    for row in table.itertuples():
        changes = []
        for sample in knockout[(knockout.layer == row.layer) & (knockout.condition == row.condition)].itertuples():
            before, after = [1 - sample.p_before, sample.p_before], [1 - sample.p_after, sample.p_after]
            predicted = np.argmax(before)
            assert sample.anchor == ("Q" if np.argmax(after) != predicted else "A")
            changes += [100 * (after[predicted] - before[predicted])] if sample.anchor == row.anchor else []
        assert row.n == len(changes)
        assert row.delta_p == pytest.approx(np.mean(changes) if changes else np.nan, nan_ok=True)


def test_a_probe_gives_the_probability_of_a_wrong_answer(finished):
    from anchorprobe.activations.store import Activations
    from anchorprobe.probes.probes import Probes

    run = finished.results / "runs/one/mine"
    samples = pd.read_parquet(run / "samples.parquet").query("excluded.isna()")
    stored = Activations(run / "activations/index.json", "resid", "final", list(samples.id))
    p = Probes.load(run / "resid.final/probes.safetensors").p_wrong(stored, "clean")[-1].numpy()
    train = samples.split == "train"
    assert p[train & ~samples.correct].mean() > 0.5 > p[train & samples.correct].mean()


def test_the_run_ends_with_its_summary(finished):
    samples = pd.read_parquet(finished.results / "runs/one/mine/samples.parquet")
    excluded, accuracy = samples.excluded.notna().sum(), 100 * samples.correct[samples.excluded.isna()].mean()
    assert re.search(rf"one +mine +300 +{excluded} +{accuracy:.1f} ", finished.output)
    assert "echo %" in finished.output and "Figure: my results/figures/main.pdf" in finished.output
    assert re.search(r"\[generate one/mine\] .*300/300", finished.output)
    counted = pd.read_csv(finished.results / "tables/exclusions.csv").set_index("reason").n
    assert counted.to_dict() == samples.excluded.value_counts().to_dict()
    assert {path.name for path in (finished.results / "runs").iterdir()} == {"one"}  # nothing of the default study
    logs, benchmarks = (
        {
            path.relative_to(finished.results / folder).with_suffix("")
            for path in (finished.results / folder).rglob("*.*")
        }
        for folder in ("logs", "benchmarks")
    )
    assert logs == benchmarks


def test_half_precision_reports_the_flips_from_rounding(project):
    project.config["models"]["one"]["dtype"] = "bfloat16"
    project.run()
    assert "% of verdicts flip from bfloat16 rounding alone" in project.output
    knockout = pd.read_parquet(project.results / "runs/one/mine/mlp.answer_last/knockout.parquet")
    np.testing.assert_allclose(knockout.p_repeat, knockout.p_before, atol=0.05)


def test_a_model_that_cannot_be_had_stops_the_run_before_any_generation(project):
    project.config["models"]["two"] = {"id": "nobody/nothing"}
    assert "generate" not in rules_of(project.run(succeeds=False))
    assert "Error: Cannot get nobody/nothing" in project.output and "Traceback" not in project.output


def test_a_mistake_in_the_study_file_is_the_only_message(project):
    project.config["probes"] = {}
    assert project.run(succeeds=False) == set()
    assert "Did you mean 'probe'?" in project.output and len(project.output.splitlines()) <= 4


def test_without_a_solver_the_greedy_scheduler_takes_over(project, finished):
    assert "Falling back" not in finished.output
    hide = "import pulp; pulp.apis.LpSolverDefault = None; pulp.COIN_CMD.available = lambda self: False"
    jobs = project.run("my results/runs/one/mine/prompts.parquet", "--scheduler", "ilp", env={"WARM_SETUP": hide})
    assert "prompts/one/mine" in jobs and "Falling back to greedy" in project.output


def test_jobs_lease_the_users_gpus(project):
    """The devices are pretend ones, so the arithmetic still runs on the CPU."""
    project.config["compute"] = {}
    project.config["models"]["one"]["gpus"] = 3
    env = {"CUDA_VISIBLE_DEVICES": "GPU-aa,5", "TMPDIR": str(project.folder)}
    assert project.run("--resources", "gpu=4", succeeds=False, env=env) == set()
    assert "The model one needs 3 GPUs, and this run has 2" in project.output

    project.config["models"]["one"]["gpus"] = 2
    project.run("tables", "--resources", "gpu=4", env=env)
    logs = {log.parts[-3]: log.read_text() for log in project.results.glob("logs/*/one/mine.log")}
    assert {rule for rule, log in logs.items() if "Leased GPUs: GPU-aa,5" in log} == {
        "generate",
        "features",
        "probes",
        "activations",
    }


@pytest.mark.parametrize("arguments", [["--lint"], ["-n"], ["-n", "--configfile", ROOT / "config/smollm3.yaml"]])
def test_lint_and_dry_runs_pass_offline(tmp_path, warm, arguments):
    given = list(map(str, ["--snakefile", ROOT / "Snakefile", *arguments]))
    status, output = request(warm, tmp_path, os.environ | ENV, arguments=given)
    assert status == 0, output
    assert not (tmp_path / "results").exists()


def test_any_path_works_or_is_refused_by_name(tmp_path, warm):
    odd = tmp_path / "{v1} [a]*'$x"
    odd.mkdir()
    project = Project(odd, tiny_study(odd) | {"results_dir": "it's [a]* (b)+$c; d"}, warm)
    assert "tables" in project.run("tables") and project.run("tables") == set()
    project.config["results_dir"] = str(odd / "results")
    project.run(succeeds=False)
    assert "results_dir: Snakemake reads { }" in project.output and "{v1}" in project.output

    shutil.copytree(ROOT / "workflow", odd / "workflow")
    project.run("--snakefile", shutil.copy(ROOT / "Snakefile", odd), succeeds=False)
    assert f"The workflow lies in {odd}" in project.output and "Traceback" not in project.output

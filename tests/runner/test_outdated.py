"""A results folder holds today's study, and all else is in outdated/."""

import os
import random
import shutil

import pandas as pd
import pytest
from safetensors.torch import load_file
from studies import Project, only, rules_of
from test_stale import ANSWERS, change_one_weight
from tiny import made_up_questions, write_jsonl
from torch.testing import assert_close

from anchorprobe import AnchorprobeError, Run

RUN = "runs/one/mine"
FEW_DETECTORS = {"seeds": 1, "pr": False, "p_true": False, "attention": False, "crossed": False}


def files(folder):
    """All but outdated/ and shards, whose names depend on the order of the work."""
    found = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    return {name for name in found if not name.startswith("outdated/") and "/shard-" not in name}


def test_what_the_study_drops_is_moved_away_and_comes_back_without_any_work(done):
    before, study = files(done.results), done.config
    (mine := done.results / "figures/my own.png").write_text("not made by a job")
    more = {"more": {"path": write_jsonl(done.folder / "more.jsonl", made_up_questions(80, 1))}}
    done.config = larger = study | {"datasets": study["datasets"] | more, "experiments": ["crossed"], "by": "subject"}
    done.run()
    everything, logs = files(done.results), done.logs()
    assert {"tables/crossed.tex", "figures/by/main.pdf", "runs/one/more/samples.parquet"} < everything

    done.config = study
    done.run()
    assert files(done.results) == before | {"figures/my own.png"} and mine.exists() and "outdated" in done.output
    assert not (done.results / "runs/one/more").exists() and not (done.results / RUN / "experiments").exists()

    done.config = larger
    done.run()
    assert files(done.results) == everything
    assert all(date == logs[job] for job, date in done.logs().items() if "/one/" in job)


def test_a_result_that_a_change_overtakes_is_moved_away_although_no_target_asks_for_it(done):
    (done.results / "figures/main.pdf").unlink()
    done.run("my results/figures/main.pdf", "bimodality")
    assert (done.results / "report.html").exists()  # nothing in it has changed

    done.config["seed"] = 1
    done.run("my results/datasets/mine/questions.parquet")
    assert not {name for name in files(done.results) if name.startswith(("tables", "figures", "report"))}
    assert "out of date" in (done.results / "outdated/report.html").read_text()
    del done.config["seed"]
    done.run()
    assert {path.name for path in (done.results / "outdated/tables").iterdir()} == {"bimodality.csv"}
    assert not (done.results / "outdated/report.html").exists()

    done.config["datasets"]["mine"]["path"] = "gone.csv"
    done.run(succeeds=False)
    assert "report.html is still that of an earlier run" in done.output


@pytest.mark.parametrize("stamps", [True, False])
def test_a_run_is_not_opened_with_the_probes_of_other_samples(done, stamps):
    old = shutil.copytree(done.results / RUN / "mlp.answer_last", done.folder / "old")
    done.config |= {"seed": 1, "probe": {"sites": ["resid"]}}
    done.run("tables")
    with pytest.raises(AnchorprobeError, match=r"no knockout at mlp"):
        Run.load(done.results / RUN, site="mlp")
    shutil.copytree(old, done.results / RUN / "mlp.answer_last")  # as an earlier release left it
    if not stamps:
        shutil.rmtree(done.results / "stamps")
    with pytest.raises(AnchorprobeError, match="not made from the samples that are there now"):
        Run.load(done.results / RUN, site="mlp")
    assert Run.load(done.results / RUN).site == "resid"
    done.run("my results/datasets/mine/questions.parquet")
    assert not (done.results / RUN / "mlp.answer_last").exists()


def test_only_the_subfolders_of_results_are_the_same_study(done):
    for path in done.results.iterdir():
        if path.is_file():
            path.unlink()
    assert done.run() == {"report"}


def test_a_snakemake_that_lacks_what_is_patched_is_refused(done):
    setup = "from snakemake.jobs import Job; del Job.output_mintime"
    assert rules_of(done.run(succeeds=False, env={"WARM_SETUP": setup})) == set()
    assert "has no `output_mintime`" in done.output and "pip install" in done.output


def toggle(key, value, off=None):
    return lambda p, draw: p.config.update({key: off if p.config.get(key) == value else value})


def toggle_dataset(p, draw):
    if not p.config["datasets"].pop("more", None):
        p.config["datasets"]["more"] = {"path": write_jsonl(p.folder / "more.jsonl", made_up_questions(80, 7))}


SWITCHES = {
    "crossed": toggle("experiments", ["answer_only", "crossed"], only("answer_only")),
    "by": toggle("by", "subject"),
    "detectors": toggle("detectors", FEW_DETECTORS, False),
    "setups": toggle("setups", {"again": {"splits": {"seed": 5}}}, {}),
    "figure": toggle("figures", {"main": {}, "other": {"condition": "random"}}, {"main": {}}),
    "dataset": toggle_dataset,
}
EDITS = SWITCHES | {
    "seed": lambda p, draw: p.config.update(seed=draw.randrange(1, 3)),
    "samples": lambda p, draw: p.config.update(samples=draw.choice([70, 90])),
    "penalty": lambda p, draw: p.config.setdefault("probe", {}).update(c=[draw.choice([0.01, 0.5])]),
    "sites": lambda p, draw: p.config.setdefault("probe", {}).update(sites=["resid", "attn"][: draw.randint(1, 2)]),
    "softmax": lambda p, draw: p.config.update(knockout={"softmax": "after"}),
    "prompt": lambda p, draw: p.config["prompt"].update(style="bare"),
    "splits": lambda p, draw: p.config.update(splits={"test": draw.choice([0.25, 0.35]), "seed": 3}),
    "data": lambda p, draw: write_jsonl(p.folder / "my questions.jsonl", made_up_questions(100, draw.randrange(4))),
    "weights": lambda p, draw: change_one_weight(p.config["models"]["one"]["id"], draw.random()),
    "records": lambda p, draw: shutil.rmtree(p.folder / ".snakemake", ignore_errors=True),
    "stamps": lambda p, draw: shutil.rmtree(p.results / "stamps", ignore_errors=True),
    "passes": lambda p, draw: shutil.rmtree(p.results / RUN / "activations", ignore_errors=True),
    "keep": lambda p, draw: p.config.update(keep_activations=False),
    "dates": lambda p, draw: [os.utime(path, (1e9, 1e9)) for path in p.results.rglob("*")],
}


@pytest.mark.slow
def test_after_any_edits_the_results_equal_a_fresh_runs(done):
    """All is switched on, and then every edit is made once, in a seeded order. Between two, a part may be run."""
    draw, parts = random.Random(0), [ANSWERS, f"my results/{RUN}/samples.parquet", "tables", "bimodality"]
    names, seen = [*SWITCHES, *draw.sample(list(EDITS), len(EDITS))], []
    for number, name in enumerate(names, 1):
        EDITS[name](done, draw)
        if number == len(SWITCHES):
            done.run()
        elif number > len(SWITCHES) and (len(names) - number) % 7 == 0:
            fresh = Project(done.folder, done.config | {"results_dir": f"fresh {number}"}, done.warm)
            for study in (fresh, done):
                study.run()
            assert fresh.tables() not in seen and files(done.results) == files(fresh.results), names[:number]
            assert_same_numbers(done.results, fresh.results)
            seen.append(fresh.tables())
        elif number > len(SWITCHES) and draw.random() < 0.25:
            done.run(draw.choice(parts))
    assert len(seen) == 3


def assert_same_numbers(found, expected):
    """A pass that was computed again, and not recorded, rounds otherwise."""
    for name in sorted(files(expected)):
        if name.endswith(".csv"):
            pd.testing.assert_frame_equal(pd.read_csv(found / name), pd.read_csv(expected / name), atol=0.02, obj=name)
        elif name.endswith("detector.safetensors"):
            ours, theirs = (load_file(folder / name)["probe.held_out"] for folder in (found, expected))
            assert_close(ours, theirs, atol=1e-3, rtol=0)

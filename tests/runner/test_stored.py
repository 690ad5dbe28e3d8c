"""What users have stored keeps opening. The folders under stored/ are never regenerated."""

import io
import os
import shutil

import pandas as pd
import pytest
from studies import ROOT, Project, rules_of
from tiny import made_up_questions, save_model, write_jsonl

from anchorprobe import Detector, Probes, Run
from anchorprobe.activations.store import Activations
from anchorprobe.config.files import read_config
from anchorprobe.config.paths import RunPaths, StudyPaths, Wildcards
from anchorprobe.knockout.flips import knockout_table
from anchorprobe.labels.gaps import usable
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.runner import migrate
from anchorprobe.runner.stamps import Stamps
from anchorprobe.runtime.storage import FORMAT, read_csv, read_json, read_table, write_json, write_table
from anchorprobe.steps.samples import Label
from anchorprobe.study.reading import parse_study
from anchorprobe.tables.table import Runs, gathered_tables


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_gives_the_numbers_that_it_gave(version):
    results = ROOT / "tests" / "stored" / f"format-{version}"
    run = results / "runs/one/mine"
    assert len({len(read_table(run / f"{name}.parquet")) for name in ("prompts", "answers", "spans", "samples")}) == 1

    samples = usable(read_table(run / "samples.parquet"))
    stored = Activations(run / "activations/index.json", "mlp", "answer_last", list(samples.id))
    assert Checkpoint.load(results / "models/one/model.json").layers == stored.layers
    again = knockout_table(Probes.load(run / "mlp.answer_last/probes.safetensors"), stored, samples, "answer_last")
    before = read_table(run / "mlp.answer_last/knockout.parquet")
    pd.testing.assert_frame_equal(again[before.columns], before, atol=1e-3)

    runs = Runs([RunPaths(run)], [("mlp", "answer_last")])
    tables = {name: table.rows(runs) for name, table in gathered_tables().items()}
    for path in (results / "tables").iterdir():
        before = read_csv(path).dropna(axis=1, how="all")
        pd.testing.assert_frame_equal(tables[path.stem][before.columns], before, check_dtype=False, check_exact=False)


def test_a_stored_token_detector_gives_the_scores_and_spans_that_it_gave():
    folder = ROOT / "tests/stored/token-detector-3"
    detector = Detector.load(folder, model=folder / "model")
    for method, rows in pd.read_csv(folder / "scores.csv").groupby("method"):
        found = detector.score(rows.question, rows.response, contexts=rows.context, method=method)
        assert list(found.p_hallucination) == pytest.approx(list(rows.p_hallucination), abs=1e-4)
        assert list(map(str, found.spans)) == list(rows.spans)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_detector_gives_the_scores_that_it_gave(version):
    folder = ROOT / "tests" / "stored" / f"detector-{version}"
    detector, before = (
        Detector.load(folder, model=folder / "model"),
        pd.read_csv(folder / "scores.csv").fillna({"response": ""}),
    )
    assert detector.methods == list(before.method.unique())
    for method, rows in before.groupby("method"):
        columns = ["response", "p_hallucination", "p_q_anchored"]
        found = detector.score(rows.question, method=method, contexts=rows.get("context"))
        pd.testing.assert_frame_equal(found[columns], rows[columns].reset_index(drop=True), atol=1e-4)
    knockout = detector.knockout(before.question[0], context=before.iloc[0].get("context"))
    assert len(knockout.table) == read_json(folder / "detector.json")["model"]["layers"]


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_studys_run_opens_before_it_is_converted(version):
    run = Run.load(ROOT / f"tests/stored/study-{version}/results/runs/one/mine")
    assert set(run.knockouts.id) == set(run.test.id)


GATHERING = {
    "curves",
    "tables",
    "figure",
    "companion",
    "evidence",
    "detection",
    "detection_pathways",
    "claims",
    "report",
}


CORRECTED = {"intervene", "p_true", "detector", "transfer", "attention_pass"}  # patching, P(True), PR and new rivals


@pytest.fixture
def released(tmp_path, warm):
    """A whole study of format 1, with its hidden stamps, without its figures and without its model."""
    folder = shutil.copytree(ROOT / "tests/stored/study-1", tmp_path / "study")
    for path in folder.rglob("*"):
        os.utime(path, (1_700_000_000,) * 2)  # git keeps no dates
    return Project(folder, read_config(folder / "study.yaml") | {"results_dir": "results"}, warm)


def planned(project):
    project.run("--dry-run", "--quiet", "rules")
    return {line.split()[0] for line in project.output.splitlines() if line.split()[1:] and line.split()[1].isdigit()}


def test_a_study_of_format_1_is_redrawn_without_its_model(released):
    before = {path.name: read_csv(path) for path in (released.results / "tables").glob("*.csv")}
    assert released.run(succeeds=False) == set() and "detectors of one are out of date" in released.output
    assert (released.results / "detectors/one/mine/detector.json").exists()
    assert rules_of(released.run("figures")) == {"curves", "figure", "companion"}

    released.config |= {"detectors": False, "experiments": {"patching": False, "passages": False, "crossed": False}}
    assert rules_of(released.run()) == GATHERING - {"detection", "detection_pathways", "figure", "companion", "curves"}
    assert len(before) == 24 and (released.results / "outdated/detectors/one/mine/detector.json").exists()
    for name, table in before.items():
        now = read_csv(next(released.results.glob(f"**/tables/{name}")))
        if name in ("bimodality.csv", "saliency.csv"):  # the dip's p-value is now simulated, and has fewer intervals
            now = now[now.measure != "two_pathways"][table.columns].reset_index(drop=True)
            table = table[table.measure != "dip"].reset_index(drop=True)  # that of ΔP is gone
            pd.testing.assert_series_equal(now.pop("p_value"), table.pop("p_value"), atol=0.1)
            now = now.fillna(table)
        elif name == "summary.csv":
            now = now.drop(columns=["backend", "quantisation", "offloaded"])
        elif name == "claims.csv":
            now, table = (one[one.claim == "probe"] for one in (now, table))  # on which all others now rest
        kept = table.columns.difference(["too_few"])  # as does that
        pd.testing.assert_frame_equal(now[kept], table[kept], check_exact=False)
    assert Run.load(released.results / "runs/one/mine").site == "mlp"
    assert (released.results / "figures/main.companion.pdf").exists() and released.run() == set()


def test_a_model_of_format_1_keeps_its_revision_and_its_shards_until_it_changes(released):
    model = shutil.copytree(ROOT / "tests/stored/detector-1/model", released.folder / "model")
    for path in model.iterdir():
        os.utime(path, (1_700_000_000,) * 2)
    assert planned(released) == GATHERING | CORRECTED | {"experiment_latex", "all", "total"}
    (model / "model.safetensors").touch()
    jobs = released.run("results/runs/one/mine/training_knockouts/index.json", "--forceall")
    assert "generate/one/mine" in jobs and not released.loaded_a_model(jobs)
    save_model(model, seed=9)
    assert "generate" in planned(released)


def test_a_pass_that_format_1_made_in_another_precision_is_not_current(released):
    index = released.results / "runs/one/mine/features/index.json"
    write_json(index, read_json(index) | {"dtype": "bfloat16"})
    os.utime(index, (1_700_000_000,) * 2)
    assert "features" in planned(released) and "generate" not in planned(released)


def test_a_study_of_format_2_gets_its_control_redrawn_without_its_model(tmp_path, warm):
    project = stored_study(2, tmp_path, warm)
    tables, by_own_flips = project.tables(), read_csv(project.results / "figures/control.csv")
    assert rules_of(project.run()) <= GATHERING and project.run() == set()
    header, *rows = tables["summary.csv"].splitlines()
    tables["summary.csv"] = f"{header},backend,quantisation,offloaded\n" + "".join(
        f"{row},tree,,False\n" for row in rows
    )
    for name in [name for name in tables if name.endswith(".csv") and name != "claims.csv"]:
        # Some have further columns now. The best rival was corrected, and so was what rests on a small probe.
        before = pd.read_csv(io.StringIO(tables[name])).filter(regex="^(?!.*best_rival|too_few|passes|disagrees)")
        pd.testing.assert_frame_equal(pd.read_csv(project.results / "tables" / name)[before.columns], before, obj=name)

    knockout = pd.read_parquet(project.results / "runs/one/mine/mlp.answer_last/knockout.parquet")
    drawn = read_csv(project.results / "figures/control.csv")
    for row in drawn.itertuples():
        members = knockout.query(f"condition == 'question' and layer == {row.layer} and anchor == '{row.anchor}'").id
        control = knockout.query(f"condition == 'random' and layer == {row.layer}").set_index("id").delta_p[members]
        assert (row.n, row.delta_p) == pytest.approx((len(members), control.mean()), nan_ok=True)
    assert list(drawn.n) != list(by_own_flips.n)
    drawn = drawn.drop(columns="fewest")
    pd.testing.assert_frame_equal(drawn, read_csv(project.results / "tables/delta_p_control.csv")[drawn.columns])


def test_an_earlier_folder_gets_the_study_that_a_new_one_gets(released):
    released.config |= {"detectors": False, "experiments": {"patching": False, "passages": False}}
    assert "intervene" in planned(released)  # crosses answers
    released.config["experiments"]["crossed"] = False
    assert "intervene" not in planned(released)


def stored_study(version, tmp_path, warm):
    folder = shutil.copytree(ROOT / f"tests/stored/study-{version}", tmp_path / "study")
    return Project(folder, read_config(folder / "study.yaml") | {"results_dir": "results"}, warm)


def test_a_study_of_format_3_is_redrawn_without_its_model_also_under_its_set_ups(tmp_path, warm):
    project = stored_study(3, tmp_path, warm)
    project.config["detectors"]["crossed"] = True  # the default at the time
    before = {path.name: read_csv(path) for path in (project.results / "tables").glob("*.csv")}
    jobs = project.run("figures", "robustness", "detectors", "echo", "crossed", "patching", "tables")
    assert rules_of(jobs) <= GATHERING | {"robustness", "experiment_latex"} and "robustness" in jobs
    for name, table in before.items():
        table = table.drop(columns="smallest", errors="ignore")  # which now counts the probe's rows too
        pd.testing.assert_frame_equal(read_csv(project.results / "tables" / name)[table.columns], table, obj=name)
    project.config["experiments"]["fewest"] = 3  # what was stored for `robustness` no longer holds
    project.run("robustness", "--dry-run")
    assert "tables+plain/claims.csv" in project.output


@pytest.mark.parametrize("cause", [None, "groups", "model"])
def test_a_detector_that_cannot_keep_its_promise_is_trained_again(tmp_path, warm, cause):
    project = stored_study(2, tmp_path, warm)
    setup = {
        "groups": "c.usable = lambda rows: rows.assign(group='one')",
        "model": "c.Checkpoint = type('Here', (), {'load': lambda _: c.Checkpoint, 'folder': c.Path()})",
    }.get(cause, "")
    project.run(
        "detectors", "--dry-run", env={"WARM_SETUP": f"from anchorprobe.runner import corrections as c\n{setup}"}
    )
    assert ("rule detector:" in project.output) == bool(cause) and "rule generate:" not in project.output


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_cut_after_the_softmax_that_lost_precision_is_computed_again(project, dtype):
    project.config["models"]["one"]["dtype"], project.config["knockout"] = dtype, {"softmax": "after"}
    target, earlier = "my results/runs/one/mine/activations/index.json", "from anchorprobe.runtime import tensors as t"
    project.run(target, env={"WARM_SETUP": f"{earlier}; t.FORMAT = 2"})
    jobs = project.run(target)
    assert jobs == ({"activations/one/mine"} if dtype == "bfloat16" else set()) and project.run(target) == set()
    assert project.loaded_a_model(jobs) == bool(jobs)


@pytest.mark.parametrize(("reply", "stands"), [("correct", True), ("Let me think about whether this is", False)])
def test_a_judges_labels_stand_unless_a_reply_may_have_been_cut_off(done, reply, stands):
    judge = {"url": "http://localhost:9/v1", "model": "m"}  # which is never asked
    done.config["labels"], stamps = {"judge": judge}, Stamps(StudyPaths(done.results))
    settings = Label.of(parse_study(done.config), Wildcards("one", "mine")).settings
    write_json(stamps.paths.stamp("label/one/mine"), stamps.read("label/one/mine") | {"settings": settings})
    write_json(stamps.paths.replies / "ab/cd.json", {"reply": reply})
    assert converts(done, "runs/one/mine/samples.parquet") == stands


def converts(project, job):
    """Whether the job keeps its stamp when the project's results are converted."""
    project.run(f"{project.config['results_dir']}/{job}", "--dry-run", "--quiet", "rules")
    return "Nothing to be done" in project.output or "total" not in project.output


def as_format_2(project, job, table=None):
    """Make the job's stamp one of format 2, for its output as it is now or as `table` replaces it."""
    stamps = Stamps(StudyPaths(project.results))
    stamp = stamps.read(job)
    output = project.results / next(iter(stamp["outputs"]))
    if table is not None:
        write_table(output, table)
    write_json(stamps.paths.stamp(job), stamp | {"format": 1, "outputs": {stamps.name(output): stamps.hash(output)}})


@pytest.mark.parametrize("column", ["topic", "ground_truth", "knowledge"])
def test_stored_questions_stand_unless_their_file_is_read_otherwise_today(project, column):
    """The stored questions are those that the file would give without that column."""
    rows = [{"question": row["question"], "answer": row["answers"][0]} for row in made_up_questions(30)]
    tables = []
    for more in ({}, {column: "one two three four five six seven"}):
        write_jsonl(project.folder / "my questions.jsonl", [row | more for row in rows])
        project.run("my results/datasets/mine/questions.parquet")
        tables.append(read_table(project.results / "datasets/mine/questions.parquet"))
    tables[0].attrs["rules"] = 2
    as_format_2(project, "questions/mine", tables[0])
    assert converts(project, "datasets/mine/questions.parquet") == (column == "topic")


def test_supplied_chat_responses_that_were_tokenized_otherwise_are_not_current(project):
    rows = [row | {"response": "badan kefer"} for row in made_up_questions(20)]
    project.config["datasets"]["mine"]["path"] = write_jsonl(project.folder / "own.jsonl", rows)
    project.config["models"]["one"]["id"] = save_model(project.folder / "chat", chat=True)
    project.run("my results/runs/one/mine/answers.parquet")
    stored = read_table(project.results / "runs/one/mine/answers.parquet")
    for ids, stands in [(stored.answer_ids, True), (stored.answer_ids.map(lambda ids: ids[1:]), False)]:
        as_format_2(project, "generate/one/mine", stored.assign(answer_ids=ids))
        assert converts(project, "runs/one/mine/answers.parquet") == stands


@pytest.mark.parametrize("changed", [False, True])
def test_labels_of_earlier_rules_stand_only_if_todays_agree(done, changed):
    samples = read_table(done.results / "runs/one/mine/samples.parquet")
    samples.loc[0, "correct"] ^= changed
    as_format_2(done, "label/one/mine", samples)
    assert converts(done, "runs/one/mine/samples.parquet") != changed


def test_a_large_file_that_format_2_hashed_in_part_stands_unless_it_has_changed(tmp_path):
    stamps, path = Stamps(StudyPaths(tmp_path)), tmp_path / "large"
    path.write_bytes(bytes(range(256)) * 2**14)
    stored = "b2adfe65a0ce5d6137ded20c"  # as 5e030f2 gives it
    assert migrate._rehashed(stamps, "large", stored) == stamps.hash(path) != stored
    path.write_bytes(bytes(2**22))
    assert migrate._rehashed(stamps, "large", stored) != stamps.hash(path)


@pytest.mark.parametrize("column", [None, "correct", "refused"])
def test_labels_of_the_last_release_are_corrected_only_if_they_change(done, column):
    stamps = Stamps(StudyPaths(done.results))
    if column:
        samples = read_table(file := done.results / "runs/one/mine/samples.parquet")
        samples.loc[0, column] = not samples[column][0]
        write_table(file, samples)
    for job in ("questions/mine", "label/one/mine"):
        stamp = {key: value for key, value in stamps.read(job).items() if key != "replaces"}
        outputs = {name: stamps.hash(done.results / name) for name in stamp["outputs"]}
        write_json(stamps.paths.stamp(job), stamp | {"versions": {job.split("/")[0]: 2}, "outputs": outputs})
    jobs = done.run()
    assert ("label/one/mine" in jobs) == bool(jobs) == bool(column) and "generate/one/mine" not in jobs


@pytest.mark.parametrize(("response", "stands"), [("badan", True), ("<think>kefer</think> badan", False)])
def test_stored_answers_whose_reasoning_was_deleted_are_not_current(project, response, stands):
    rows = [row | {"response": response} for row in made_up_questions(20)]
    project.config["datasets"]["mine"]["path"] = write_jsonl(project.folder / "own.jsonl", rows)
    project.run("my results/runs/one/mine/answers.parquet")
    stamps, name = Stamps(StudyPaths(project.results)), "runs/one/mine/answers.parquet"
    write_table(project.results / name, read_table(project.results / name).drop(columns="reasoning"))
    stamp = stamps.read("generate/one/mine")
    outputs = stamp["outputs"] | {name: stamps.hash(project.results / name)}
    write_json(stamps.paths.stamp("generate/one/mine"), stamp | {"outputs": outputs})
    assert converts(project, name) == stands

"""A study file, or a whole folder, that someone else has sent runs none of their code unasked."""

import os
import subprocess

import pytest
import yaml
from studies import ENV, ROOT, SCRIPTS, Project, tiny_study

from anchorprobe import cli

LEAVES_A_MARK = "open('ran', 'w')"
TEMPLATE = {"__use_yte__": True, "seed": f"?{LEAVES_A_MARK}", "models": {"m": {"id": "a/b"}}, "datasets": {"nq": {}}}


@pytest.fixture(autouse=True)
def nothing_ran(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        "run -n --configfile sent.yaml",
        "run -n --configfile=sent.yaml",
        "run -n --configfiles plain.yaml sent.yaml",
        "run -n --configfiles=sent.yaml --workflow-profile none",
        "check --configfile sent.yaml",
        "plan --configfile sent.yaml",
    ],
)
def test_a_template_is_refused_before_snakemake_starts(tmp_path, monkeypatch, arguments):
    monkeypatch.setattr(os, "execve", lambda *_: pytest.fail("Snakemake was started"))
    (tmp_path / "sent.yaml").write_text(yaml.safe_dump(TEMPLATE))
    (tmp_path / "plain.yaml").write_text("seed: 1")
    with pytest.raises(SystemExit, match=r"sent\.yaml has the key __use_yte__"):
        cli.main(arguments.split())


def test_plain_snakemake_refuses_a_template_too(tmp_path):
    (tmp_path / "sent.yaml").write_text(yaml.safe_dump(TEMPLATE))
    command = [SCRIPTS / "snakemake", "-n", "--snakefile", ROOT / "Snakefile", "--configfile", "sent.yaml"]
    done = subprocess.run(command, env=os.environ | ENV, capture_output=True, text=True)
    assert done.returncode and done.stderr.splitlines()[-1].startswith("Error: sent.yaml has the key __use_yte__")


def test_no_module_or_profile_in_the_working_folder_is_run(tmp_path):
    profile = yaml.safe_dump({"__use_yte__": True, "__definitions__": [LEAVES_A_MARK], "cores": 1})
    planted = dict.fromkeys(["random.py", "snakemake.py", ".snakemake/scripts/pickle.py"], LEAVES_A_MARK)
    for name, text in (planted | {"profiles/default/config.yaml": profile, "default": profile}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    project = Project(tmp_path, tiny_study(tmp_path))
    assert project.run("my results/datasets/mine/questions.parquet") == {"questions/mine"}


def test_check_lists_plugins_and_servers_and_runs_no_plugin_unless_asked(tmp_path, monkeypatch, capsys):
    source = (ROOT / "examples/plugin/my_plugin.py").read_text()
    (tmp_path / "theirs.py").write_text(f"{source}\n{LEAVES_A_MARK}\n")
    judge = {"url": "http://127.0.0.1:9/v1", "model": "m", "key_variable": "A_SECRET"}
    config = tiny_study(tmp_path) | {"plugins": ["theirs.py"], "labels": {"judge": judge}}
    config["spans"] = {"answer": "llm", "extractor": judge | {"url": "http://127.0.0.1:9/other"}}
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(config | {"experiments": {"their_own": True}}))
    monkeypatch.setenv("A_SECRET", "made-up")
    monkeypatch.setenv("ANCHORPROBE_KEYS", "A_SECRET=http://127.0.0.1:9/other")
    for command in ("check", "plan"):
        cli.main([command, "--configfile", "s.yaml"])
    shown = capsys.readouterr().out
    assert f"'theirs.py', at '{tmp_path}/theirs.py'" in shown and "experiments.their_own" in shown
    assert "9/v1', the judge, which is sent the questions, gold answers and responses, and no key." in shown
    assert "9/other', the extractor, which is sent the questions and responses, and the key in A_SECRET." in shown
    assert "plugins' work is left out" in shown and not (tmp_path / "ran").exists()

    (tmp_path / "s.yaml").write_text(yaml.safe_dump(config))
    cli.main(["check", "--configfile", "s.yaml", "--run-plugins"])
    assert "'theirs.py' defines the experiment" in capsys.readouterr().out
    (tmp_path / "ran").unlink()


def test_check_lists_what_is_fetched_from_the_hub():
    from anchorprobe.cli.trust import what_it_trusts
    from anchorprobe.study.reading import LeftOut, parse_study

    study = parse_study({"models": {"m": {"id": "a/b", "adapter": "c/d"}}, "datasets": {"popqa": {}, "cities": {}}})
    lines = list(what_it_trusts(study, LeftOut()))
    assert lines[0] == "Plugins: none." and str(["a/b", "c/d", study.spans.reader, "akariasai/PopQA"]) in lines[2]

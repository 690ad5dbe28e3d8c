"""The study file, and the files that ship with the project."""

import re
import subprocess
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from pydantic import BaseModel
from studies import ROOT, SCRIPTS

from anchorprobe.config import options
from anchorprobe.errors import AnchorprobeError
from anchorprobe.steps.settings import stage_settings
from anchorprobe.study.study import Study, parse_study, read_config

MINIMAL = {"models": {"smol": {"id": "someone/smol"}}, "datasets": {"cities": None}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sample": 5}, "unknown key 'sample'. Did you mean 'samples'"),
        ({"probe": {"site": ["mlp"]}}, "probe: unknown key 'site'. Did you mean 'sites'"),
        ({"models": {"smol": {"id": "a/b", "prompt": {"stile": "chat"}}}}, "models.smol.prompt: .* 'style'"),
        ({"probe": {"sites": ["mpl"]}}, "probe.sites.0: .*'attn', 'mlp' or 'resid'.*'mpl'"),
        ({"datasets": {"popq": {}}}, "datasets.popq: not a built-in dataset. Did you mean 'popqa'"),
        ({"figures": {"f": {"models": ["smoll"]}}}, "figures.f.models: 'smoll' is not in models. Did you mean 'smol'"),
        ({"figures": {"f": {"site": "attn"}}}, "'attn' is not in probe.sites"),
        ({"figures": {"f": {"ylim": [5, 5]}}}, "figures.f: ylim"),
        ({"datasets": {"mine": {"path": "gone.csv"}}}, r"no file at .*gone.csv. Correct datasets.mine.path"),
        ({"data_dir": "gone", "datasets": {"nq": {}}}, r"gone/nq.jsonl. Correct data_dir"),
        ({"models": {"smol": {"id": "./gone"}}}, "no model folder"),
        ({"models": {"smol": {"id": str(ROOT)}}}, "lacks config.json"),
        ({"models": {"smol": "a/b"}}, "models.smol: give keys and values"),
        ({"models": {"../up": {"id": "a/b"}}}, "a name becomes a file name"),
        ({"models": {"a;rm": {"id": "a/b"}}}, "a name becomes a file name"),
        ({"models": {"a": {"id": "a/b"}, "A": {"id": "a/b"}}}, "differ only in case"),
        ({"models": {}}, "models: .*at least 1"),
        ({"samples": 0}, "samples: .*greater than or equal to 1"),
        ({"samples": True}, "samples: give a number"),
        ({"splits": {"test": 0.8}}, "less than 1"),
        ({"results_dir": "a{b}"}, "as patterns"),
    ],
)
def test_a_mistake_is_named_with_its_fix(change, message):
    with pytest.raises(AnchorprobeError, match=message):
        parse_study(MINIMAL | change)


@pytest.mark.parametrize("content", [b"", b"- a list", b"models: {a", b"\xff\x00\x01"])
def test_a_file_that_is_no_study_is_refused(tmp_path, content):
    (tmp_path / "study.yaml").write_bytes(content)
    with pytest.raises(AnchorprobeError, match=r"study\.yaml"):
        read_config(tmp_path / "study.yaml")


def test_a_models_prompt_overrides_only_what_it_sets():
    own = {"smol": {"id": "a/b", "prompt": {"style": "bare"}}}
    prompt = parse_study(MINIMAL | {"models": own, "prompt": {"style": "chat", "system": "Hi"}}).prompt_for("smol")
    assert (prompt.style, prompt.system, prompt.answer_budget) == ("bare", "Hi", 64)


def test_a_hub_revision_is_among_the_models_settings():
    pinned = parse_study(MINIMAL | {"models": {"smol": {"id": "someone/smol", "revision": "abc"}}})
    assert stage_settings(pinned, "checkpoint", "smol") != stage_settings(parse_study(MINIMAL), "checkpoint", "smol")


def test_a_study_given_with_config_takes_nothing_from_the_default_one(tmp_path):
    given = ["--config", "models={m: {id: a/b}}", "datasets={cities: {}}"]
    command = [SCRIPTS / "snakemake", "--snakefile", ROOT / "Snakefile", "-n", *given]
    planned = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "experiment=saliency" in planned and "smollm2" not in planned  # the default has saliency off


def test_every_option_is_in_the_manual():
    manual = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", (ROOT / "docs/configuration.md").read_text()))))
    sections = [value for value in vars(options).values() if isinstance(value, type) and issubclass(value, BaseModel)]
    assert {key for section in [Study, *sections] for key in section.model_fields} <= manual


def test_the_pinned_environments_hold_every_dependency_at_a_supported_version():
    pins = [
        pin.split("==")
        for file in (ROOT / "envs").glob("*.yaml")
        for pin in yaml.safe_load(file.read_text())["dependencies"][-1]["pip"]
    ]
    for needed in map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]):
        versions = {version for name, version in pins if name == needed.name}
        if needed.name not in ("snakemake", "pulp"):  # these run the workflow, not its jobs
            assert len(versions) == 1 and versions.pop() in needed.specifier, needed

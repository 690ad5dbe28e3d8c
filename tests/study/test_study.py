"""The study file, and the files that ship with the project."""

import os
import re
import tomllib
import typing

import pytest
import yaml
from packaging.requirements import Requirement
from pydantic import BaseModel
from studies import ENV, ROOT
from warm import request

from anchorprobe.config.files import read_config
from anchorprobe.config.paths import Wildcards
from anchorprobe.errors import AnchorprobeError
from anchorprobe.steps.sources import ResolveModel
from anchorprobe.study.reading import parse_study

MINIMAL = {"models": {"smol": {"id": "someone/smol"}}, "datasets": {"cities": None}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sample": 5}, "unknown key 'sample'. Did you mean 'samples'"),
        ({"probe": {"site": ["mlp"]}}, "probe: unknown key 'site'. Did you mean 'sites'"),
        ({"models": {"smol": {"id": "a/b", "prompt": {"stile": "chat"}}}}, "models.smol.prompt: .* 'style'"),
        ({"probe": {"sites": ["mpl"]}}, "probe.sites.0: .*'attn', 'mlp', 'resid' or 'heads'.*'mpl'"),
        ({"datasets": {"popq": {}}}, "datasets.popq: not a built-in dataset. Did you mean 'popqa'"),
        ({"figures": {"f": {"models": ["smoll"]}}}, "figures.f.models: 'smoll' is not in models. Did you mean 'smol'"),
        ({"figures": {"f": {"site": "attn"}}}, "'attn' is not in probe.sites"),
        ({"figures": {"f": {"venue": "icml2024_hlf"}}}, "unknown venue .* Did you mean 'icml2024_half'"),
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
        ({"probe": {"recipe": "plain", "c": [0.1]}}, r"probe: the recipe plain fixes `c` at \[1.0\]. Remove"),
        ({"robustness": {"without": ["salience"]}}, "robustness.without: .* Did you mean 'saliency'"),
        ({"robustness": {"models": ["big"]}}, "robustness.models: 'big' is not in models"),
        ({"samples": 0}, "samples: .*greater than or equal to 1"),
        ({"samples": True}, "samples: give a number"),
        ({"splits": {"test": 0.8}}, "less than 1"),
        ({"results_dir": "a{b}"}, "as patterns"),
    ],
)
def test_a_mistake_is_named_with_its_fix(change, message):
    with pytest.raises(AnchorprobeError, match=message):
        parse_study(MINIMAL | change)


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"knockout": {"layers": [1]}}, "layers"),
        ({"figures": {"f": {"marker": "o"}}}, "marker"),
        ({"labels": {"context": True}}, "context"),
        ({"datasets": {"cities": {"columns": {"content_type": "x"}}}}, "content_type"),
    ],
)
def test_a_key_that_is_like_no_valid_one_gets_no_suggestion(change, key):
    with pytest.raises(AnchorprobeError, match=f"unknown key '{key}'. Valid: "):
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
    assert ResolveModel.of(pinned, Wildcards("smol")).revision == "abc"


def test_a_study_given_with_config_takes_nothing_from_the_default_one(tmp_path, warm):
    given = ["--config", "models={m: {id: a/b}}", "datasets={cities: {}}"]
    planned = request(
        warm, tmp_path, os.environ | ENV, arguments=["--snakefile", str(ROOT / "Snakefile"), "-n", *given]
    )[1]
    assert "experiment=saliency" in planned and "smollm2" not in planned  # the default has saliency off


def sections(model, path=""):
    """Each section of a study file by its path, with its keys."""
    yield path, model
    for key, field in model.model_fields.items():
        kinds = [field.annotation]
        for kind in kinds:
            kinds += typing.get_args(kind)
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from sections(kind, f"{path}.{key}".lstrip("."))


def test_every_option_is_in_its_own_part_of_the_manual_with_its_default():
    first, *others = re.split(r"^## ", (ROOT / "docs/configuration.md").read_text(), flags=re.MULTILINE)
    parts = {name: text for text in others for name in re.findall(r"`(\w+)`", text.partition("\n")[0])}
    parts["figures"] = (ROOT / "docs/figures.md").read_text()
    parts["setups"] = parts["trends"] = (ROOT / "docs/comparisons.md").read_text()
    compared = 0
    for path, section in sections(type(parse_study(MINIMAL))):
        names = path.split(".")
        text = parts.get("prompt" if "prompt" in names else names[0], first)
        for key, field in section.model_fields.items():
            assert (not path and key in parts) or re.search(rf"`(\w+\.)?{key}`", text), f"{path}.{key}"
            stated = re.search(rf"^\| `(?:{names[-1]}\.)?{key}` \| `?([^|`]+)`? \|", text, re.MULTILINE)
            if stated and type(field.default) in (bool, int, float, str) and "free_form" not in names:
                assert stated[1] == field.default or yaml.safe_load(stated[1]) == field.default, f"{path}.{key}"
                compared += 1
    assert compared > 20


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

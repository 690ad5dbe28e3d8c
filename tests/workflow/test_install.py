"""The package outside its checkout. `make install-test` sets FRESH, and then every dependency is installed anew."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import pandas as pd
import psutil
import pytest
import yaml
from studies import ENV, ROOT, Project, blocks, tiny_study

FRESH = os.environ.get("FRESH")  # the torch to install first


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A wheel and a git repository of the files that git would take."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    folder = tmp_path_factory.mktemp("sources")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / "repository" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / "repository" / name)
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], [*who, "commit", "-m", "Test"]):
        run("git", *step, cwd=folder / "repository")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=folder / "repository")
    return {"wheel": next(folder.glob("*.whl")), "git": f"git+{(folder / 'repository').as_uri()}"}


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
def test_an_installed_package_runs_a_study(sources, tmp_path, source, done):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", "--quiet"]
    if FRESH:
        run(*pip, FRESH)
        run(*pip, sources[source])
    else:  # the dependencies are borrowed; the checkout, which a .pth file among them names, is not
        (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        run(*pip, "--no-deps", "--no-build-isolation", "--ignore-installed", sources[source])
    # Unless FRESH, the installed package goes on from a study that the checkout has run, as after an upgrade.
    work, everything = done.folder, {"seed": 1, "experiments": True, "detectors": True}
    (work / "study.yaml").write_text(yaml.safe_dump(done.config | (everything if FRESH else {})))
    for lost in ("report.html", "figures/main.pdf"):
        (done.results / lost).unlink()
    options = {"cwd": work, "env": os.environ | ENV | {"PATH": os.defpath, "PYTHONPATH": ""}}
    snakefile = run(environment / "bin/python", "-c", "import anchorprobe; print(anchorprobe.SNAKEFILE)", **options)
    assert snakefile.startswith(str(environment))
    run(environment / "bin/anchorprobe", "init", "other.yaml", **options)
    # Both hold the same files, so unless FRESH, one real run is enough.
    whole = FRESH or source == "wheel"
    run(environment / "bin/anchorprobe", "run", "--configfile", "study.yaml", *[] if whole else ["-n"], **options)
    assert (work / "my results/report.html").exists() == bool(whole)


def test_the_workflow_as_a_module(tmp_path, warm):
    project = Project(tmp_path, {"study": tiny_study(tmp_path)}, warm)
    project.config["results_dir"] = project.config["study"]["results_dir"] = "results"
    (tmp_path / "Snakefile").write_text(blocks(ROOT / "docs/running.md", "snakemake")[0])
    jobs = project.run("--snakefile", "Snakefile")
    assert "report" in jobs and set(pd.read_csv(project.results / "tables/summary.csv").model) == {"one"}

    shutil.rmtree(tmp_path / ".snakemake")
    project.config["study"]["probe"] = {"c": [0.5]}
    jobs = project.run("--snakefile", "Snakefile")
    assert "probes/one/mine" in jobs and "activations/one/mine" not in jobs

    # It finds the machine's limits by itself. The devices are pretend ones.
    project.config["study"] |= {"compute": {}, "seed": 1}
    env = {"CUDA_VISIBLE_DEVICES": "0,1,2", "TMPDIR": str(tmp_path)}
    project.run("results/runs/one/mine/answers.parquet", "--snakefile", "Snakefile", env=env)
    limits = re.search("Provided resources: (.*)", project.output)[1]
    assert re.findall(r"\d+", limits) == [str(int(0.9 * psutil.virtual_memory().total / 1e6)), "3"]
    assert "Leased GPUs: 0" in (project.results / "logs/generate/one/mine.log").read_text()

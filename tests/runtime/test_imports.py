"""A plugin's digest covers the user's modules that it imports, and stands for the code that runs."""

import os
import shutil
import sys

import pytest

from anchorprobe import AnchorprobeError
from anchorprobe.runtime.plugins import load_plugin
from anchorprobe.runtime.storage import file_digest

OWN_FOLDER = "import sys, pathlib\nHERE = pathlib.Path(__file__).parent\nsys.path.insert(0, str(HERE))\n"
HELPER = "SCALE = 1\n"


@pytest.fixture(autouse=True)
def own_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if name.startswith(("helper", "kit", "my_")):
            del sys.modules[name]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def edit(file):
    """It keeps its size and date, by which Python would take its bytecode for current."""
    before = file.stat()
    file.write_text(file.read_text().replace("1", "2"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("source", "files"),
    [
        ("from helper import SCALE\nscale = lambda: SCALE", {"helper.py": HELPER}),
        ("def scale():\n    import helper\n    return helper.SCALE", {"helper.py": HELPER}),
        ("import importlib\nscale = lambda: importlib.import_module('helper').SCALE", {"helper.py": HELPER}),
        ("import runpy\nscale = lambda: runpy.run_path(HERE / 'helper.py')['SCALE']", {"helper.py": HELPER}),
        ("sys.path.append(str(HERE / 'lib'))\nimport helper\nscale = lambda: helper.SCALE", {"lib/helper.py": HELPER}),
        (
            "from kit import tools\nscale = lambda: tools.numbers.SCALE",
            {"kit/numbers.py": HELPER, "kit/tools.py": "from . import numbers, tools", "kit/__init__.py": ""},
        ),
    ],
    ids=["at the top", "in a function", "by name", "by path", "in another folder", "through a package"],
)
def test_an_edit_to_a_helper_changes_the_digest_and_the_code_that_runs(tmp_path, source, files):
    write(tmp_path, files | {"my_plugin.py": OWN_FOLDER + source, "unused.py": HELPER})
    first = load_plugin(name := str(tmp_path / "my_plugin.py"))
    assert first.module.scale() == 1
    edit(tmp_path / "unused.py")
    assert load_plugin(name) == first
    edit(tmp_path / next(iter(files)))
    second = load_plugin(name)
    assert second.digest != first.digest and second.module.scale() == 2


def test_a_plugin_given_as_a_module_has_its_helpers_watched_too(tmp_path):
    write(tmp_path, {"my_module.py": "from helper import SCALE", "helper.py": HELPER})
    sys.path.append(str(tmp_path))
    first = load_plugin("my_module")
    edit(tmp_path / "helper.py")
    second = load_plugin("my_module")
    assert second.digest != first.digest and (first.module.SCALE, second.module.SCALE) == (1, 2)


def test_a_copy_of_the_folder_has_the_same_digest(tmp_path):
    write(tmp_path / "one", {"my_plugin.py": OWN_FOLDER + "import helper", "helper.py": HELPER})
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    assert len({load_plugin(str(tmp_path / name / "my_plugin.py")).digest for name in ("one", "two")}) == 1


def test_plugins_share_a_helper_and_are_not_imported_again(tmp_path):
    write(tmp_path, dict.fromkeys(["a.py", "b.py"], OWN_FOLDER + "import helper") | {"helper.py": HELPER})
    first, second, again = (load_plugin(str(tmp_path / name)) for name in ("a.py", "b.py", "a.py"))
    assert first.module.helper is second.module.helper and again == first


def test_libraries_do_not_count_so_a_lone_file_keeps_its_stamps(tmp_path):
    write(tmp_path, {"my_plugin.py": "import json, numpy\nfrom anchorprobe.plugin import Method"})
    assert load_plugin(str(tmp_path / "my_plugin.py")).digest == file_digest(tmp_path / "my_plugin.py")


@pytest.mark.parametrize("mistake", ["1 / 0", "def"])
def test_an_error_in_a_helper_names_its_line(tmp_path, mistake):
    write(tmp_path, {"my_plugin.py": OWN_FOLDER + "import helper", "helper.py": f"\n{mistake}"})
    with pytest.raises(AnchorprobeError, match=r"my_plugin.py cannot be loaded.*helper.py, line 2"):
        load_plugin(str(tmp_path / "my_plugin.py"))

"""Imports a user's plugin, and finds the values that it or a built-in module defines."""

import hashlib
import importlib
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from anchorprobe.errors import PLUGIN_FILES, AnchorprobeError, explain
from anchorprobe.runtime.storage import digest, file_digest

T = TypeVar("T")


@dataclass(frozen=True)
class Plugin:
    name: str  # as the user gave it
    module: ModuleType
    digest: str  # of its source, so that an edit reruns what it made


def plugin_files(name: str) -> list[Path]:
    """The source of a plugin, given as the path of a Python file or the name of an installed module. None is run."""
    if _is_path(name):
        path = Path(name).expanduser().absolute()
        if not path.is_file():
            raise AnchorprobeError(
                f"There is no plugin at {path}. Give a Python file, or an installed module's name. A relative path "
                "starts at the folder where you run the command."
            )
        return [path]
    if not (spec := importlib.util.find_spec(name.partition(".")[0])):
        raise AnchorprobeError(
            f"The plugin {name} is no installed module. Install it, or give a path such as {name}.py."
        )
    # Any file of its package may shape the results.
    files = [file for folder in spec.submodule_search_locations or () for file in sorted(Path(folder).rglob("*.py"))]
    return files or [file for file in [Path(str(spec.origin))] if file.is_file()]


def load_plugin(name: str) -> Plugin:
    """Import a plugin, and so run it."""
    files = plugin_files(name)
    if _is_path(name):
        source = files[0].read_bytes()
        return Plugin(name, _from_file(files[0], source), hashlib.sha256(source).hexdigest())
    PLUGIN_FILES.update(map(str, files))
    try:
        return Plugin(name, importlib.import_module(name), digest([file_digest(file) for file in files]))
    except (Exception, SystemExit) as error:
        raise AnchorprobeError(f"The plugin {name} cannot be loaded. {explain(error, logged=False)}") from error


def defined_in(module: ModuleType, kind: type[T]) -> list[T]:
    """The module's top-level values of that type, alone or in a list."""
    values = (item for value in vars(module).values() for item in (value if type(value) in (list, tuple) else [value]))
    return list({id(value): value for value in values if isinstance(value, kind)}.values())


def defined_under(package: str, kind: type[T]) -> Iterator[T]:
    """The values of that type which the modules of one of our own packages define."""
    for found in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        yield from defined_in(importlib.import_module(found.name), kind)


def _is_path(name: str) -> bool:
    return name.endswith(".py") or not re.fullmatch(r"\w+(\.\w+)*", name)


@cache
def _from_file(path: Path, source: bytes) -> ModuleType:
    """Run the source as a module. Python's own import would miss an edit that keeps the file's size and second."""
    module = ModuleType(f"anchorprobe_plugin_{digest(str(path))[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and pydantic look their module up
    PLUGIN_FILES.add(str(path))
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise AnchorprobeError(f"The plugin {path.name} cannot be loaded. {explain(error, logged=False)}") from error
    return module

"""Imports a user's plugin, and finds the values that it or a built-in module defines."""

import importlib
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from anchorprobe.errors import PLUGIN_FILES, AnchorprobeError, explain
from anchorprobe.runtime.imports import imported_files
from anchorprobe.runtime.storage import digest, file_digest

T = TypeVar("T")


@dataclass(frozen=True)
class Plugin:
    name: str  # as the user gave it
    module: ModuleType
    digest: str  # of its source and of the user's modules that it imports, so that an edit reruns what it made


# By plugin: its module, if that could be imported, and the hash that each of its files had then.
_imported: dict[Path | str, tuple[ModuleType | None, dict[Path, str]]] = {}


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
    """Import a plugin, and so run it. It is imported again if any of its files has changed since."""
    files = plugin_files(name)
    key = files[0] if _is_path(name) else name
    module, hashes = _imported.get(key, (None, {}))
    if module is None or hashes != {file: file_digest(file) for file in [*files, *hashes] if file.is_file()}:
        _forget_modules(hashes)
        _imported[key] = None, (hashes := _hashes(key, files))
        _drop_old_bytecode(hashes)
        PLUGIN_FILES.update(map(str, hashes))
        try:
            module = _from_file(key) if isinstance(key, Path) else importlib.import_module(name)
        except (Exception, SystemExit) as error:
            shown = key.name if isinstance(key, Path) else name
            raise AnchorprobeError(f"The plugin {shown} cannot be loaded. {explain(error, logged=False)}") from error
        hashes = _hashes(key, files) | hashes  # it may have added to sys.path
        _imported[key] = module, hashes
    helpers = sorted({(file.name, one) for file, one in hashes.items() if file not in files})
    if isinstance(key, Path) and not helpers:
        return Plugin(name, module, hashes[key])
    return Plugin(name, module, digest([*(hashes[file] for file in files), *helpers]))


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


def _hashes(plugin: Path | str, files: list[Path]) -> dict[Path, str]:
    folders = [plugin.parent, plugin.resolve().parent] if isinstance(plugin, Path) else []
    return {file: file_digest(file) for file in [*files, *imported_files(files, folders)]}


def _forget_modules(files: Iterable[Path]) -> None:
    stale = {file.resolve() for file in files}
    for name, module in list(sys.modules.items()) if stale else ():
        if (source := getattr(module, "__dict__", {}).get("__file__")) and Path(source).resolve() in stale:
            del sys.modules[name]
    importlib.invalidate_caches()


def _drop_old_bytecode(files: Iterable[Path]) -> None:
    """Python's own check would miss an edit that keeps a file's size and second."""
    for file in files:
        with suppress(OSError):
            compiled = Path(importlib.util.cache_from_source(file))
            if compiled.stat().st_mtime_ns <= file.stat().st_ctime_ns:
                compiled.unlink()


def _from_file(path: Path) -> ModuleType:
    module = ModuleType(f"anchorprobe_plugin_{digest(str(path))[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and pydantic look their module up
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module

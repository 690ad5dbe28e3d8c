"""Finds the user's own modules that a Python file imports, without running any."""

import ast
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_INSTALLED = {"site-packages", "dist-packages"}
_NOT_THE_USERS = {*sys.stdlib_module_names, "anchorprobe"}


def imported_files(files: Sequence[Path], folders: Sequence[Path] = ()) -> list[Path]:
    """The other files that these import, at any depth, from the `folders` or from those of `sys.path`.

    Installed libraries are left out. It reads the source, since an import within a function has not happened yet.
    """
    roots = [*folders, *(Path(one).absolute() for one in sys.path if _INSTALLED.isdisjoint(Path(one).parts))]
    found = [file.resolve() for file in files]
    for file in found:  # which grows
        found += {one.resolve() for one in _candidates(file, roots) if _is_file(one)} - set(found)
    return found[len(files) :]


def _candidates(file: Path, roots: list[Path]) -> Iterator[Path]:
    try:
        nodes = ast.walk(ast.parse(file.read_bytes()))
    except (SyntaxError, ValueError):  # importing it names the line
        return
    for node in nodes:
        match node:
            case ast.Import(names):
                for alias in names:
                    yield from _files_of(alias.name, roots)
            case ast.ImportFrom(module, names, level):
                for alias in names:
                    name = f"{module or ''}.{alias.name}"
                    yield from (
                        _files_of(f".{name}", file.parents[level - 1 : level]) if level else _files_of(name, roots)
                    )
            case ast.Call(
                ast.Name("__import__" | "import_module") | ast.Attribute(attr="import_module"),
                [ast.Constant(str(name)), *_],
            ):
                yield from _files_of(name, [file.parent] if name.startswith(".") else roots)
            case ast.Constant(str(name)) if name.endswith(".py"):  # as for `spec_from_file_location` or `runpy`
                yield file.parent / name


def _files_of(module: str, roots: Sequence[Path]) -> Iterator[Path]:
    """Where the module and the packages above it may be. A name that starts with a dot is relative to the roots."""
    parts = module.strip(".").split(".")
    for root in () if module.partition(".")[0] in _NOT_THE_USERS else roots:
        for path in (root.joinpath(*parts[: depth + 1]) for depth in range(len(parts))):
            yield from (path / "__init__.py", Path(f"{path}.py"))
        if module.startswith("."):
            yield root / "__init__.py"


def _is_file(path: Path) -> bool:
    with suppress(OSError):  # such as a text that is too long for a name
        return path.is_file()
    return False

"""What a job may import under `--sdm conda`: the packages of its rule's file in envs/, and none of the host's."""

import ast
import builtins
import re
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parents[1]


@cache
def modules_of(environment):
    pinned = set(re.findall(r"- ([\w-]+)==", (ROOT / "envs" / f"{environment}.yaml").read_text()))
    found = metadata.packages_distributions().items()
    own = {module for module, names in found if pinned & {name.lower().replace("_", "-") for name in names}}
    return own | set(sys.stdlib_module_names) | {"anchorprobe"}


def environments_of_steps():
    """A rule that chooses between the two has the one that is named last by default."""
    rules = "".join(path.read_text() for path in (ROOT / "workflow/rules").glob("*.smk"))
    return {step: name for name, step in re.findall(r"envs/(\w+)\.yaml\"\n(?:.*\n)+?.*step=step\((\w+)", rules)}


def named_in(statements):
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


@cache
def imported_with(name):
    """The packages that importing the module brings in at once."""
    if not name.startswith("anchorprobe"):
        return {name.partition(".")[0]}
    base = ROOT / "src" / name.replace(".", "/")
    files = filter(Path.is_file, [base.with_suffix(".py"), base / "__init__.py"])
    inside = {one for file in files for one in named_in(ast.parse(file.read_text()).body) if not name.startswith(one)}
    return set().union(*map(imported_with, inside))


def hold_jobs_to_their_environments():
    """For WARM_SETUP. All is imported already there, so this follows the import statements that a job runs."""
    from anchorprobe.runner import execute

    run, usual, environments = execute.execute, builtins.__import__, environments_of_steps()

    def held(spec, *others):
        def require(*names):
            if lacking := set().union(*map(imported_with, names)) - modules_of(environment):
                raise ImportError(f"envs/{environment}.yaml lacks {lacking}, which {spec.name} imports with {names}")

        def checked(name, globals=None, locals=None, fromlist=(), level=0):
            if (globals or {}).get("__name__", "").startswith("anchorprobe."):
                require(name, *(f"{name}.{one}" for one in fromlist or ()))
            return usual(name, globals, locals, fromlist, level)

        environment = environments[type(spec.step).__name__]
        require(type(spec.step).__module__, "anchorprobe.runner.worker", execute.__name__)
        builtins.__import__ = checked
        try:
            run(spec, *others)
        finally:
            builtins.__import__ = usual

    execute.execute = held

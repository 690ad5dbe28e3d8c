"""Writes the manual's tables of experiments, claims and methods from the registry. `make docs` runs it."""

import re
from collections.abc import Iterable
from pathlib import Path

from anchorprobe.experiments.base import Experiment
from anchorprobe.study.registry import load_registry
from anchorprobe.tables.claims import Criterion

HERE = Path(__file__).parent


def pages() -> dict[Path, str]:
    """Each page that has such a table, with the text that it should have."""
    registry = load_registry()
    switches = [(method.switch, f"`{method.name}`") for method in registry.methods.values() if method.switch]
    defaults = {method.switch: method.default for method in registry.methods.values() if method.switch}
    tables = {
        "experiments": _table(
            ["target", "what is done"], ([_target(one), one.description] for one in registry.experiments.values())
        ),
        "claims": _table(
            ["claim", "supported if", "its control"],
            (
                [f"`{claim.name}`: {claim.text}", _rule(claim.criterion), _rule(claim.control)]
                for _, claim in registry.claims()
            ),
        ),
        "methods": _table(
            ["`method`", "saved", "passes", "what it is"],
            (
                [
                    f"`{one.name}`",
                    "yes" if one.score else "",
                    "1 + samples" if "sampled" in one.needs else f"{one.passes:g}",
                    one.description,
                ]
                for one in registry.methods.values()
            ),
        ),
        "experiment switches": ", ".join(map(_target, registry.experiments.values())) + ".\n",
        "method switches": _table(
            ["key", "default", "methods that it switches"],
            (
                [f"`{key}`", f"`{str(on).lower()}`", ", ".join(name for own, name in switches if own == key)]
                for key, on in defaults.items()
            ),
        ),
    }
    marked = re.compile(r"(<!-- registry: ([a-z ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
    texts = {page: page.read_text(encoding="utf-8") for page in sorted(HERE.glob("*.md"))}
    return {
        page: marked.sub(lambda found: f"{found[1]}\n{tables[found[2]]}\n{found[3]}", text)
        for page, text in texts.items()
        if marked.search(text)
    }


def _target(experiment: Experiment) -> str:
    return f"`{experiment.name}`" + " (off)" * (not experiment.default)


def _table(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in [headings, *rows]]
    return "".join([lines[0], "|---" * len(headings) + "|\n", *lines[1:]])


def _rule(criterion: Criterion | None) -> str:
    if criterion is None:
        return ""
    passes = "p < 0.05" if criterion.null is None else f"{'>' if criterion.side > 0 else '<'} {criterion.null:g}"
    return f"{criterion.description}: {passes}"


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")

"""What differs between two models' runs beside the models, and so may be the cause of a difference in their figures."""

from collections.abc import Mapping
from typing import NamedTuple

from anchorprobe.runtime.storage import read_csv
from anchorprobe.tables.results import Results


class Setting(NamedTuple):
    said: str
    detail: str = ""  # is compared too, and is too long to be shown


def settings(run: Results, answer_budgets: Mapping[str, int], of_probe: bool = True) -> dict[str, Setting]:
    """By name, what shaped the run's answers and, with `of_probe`, its probe."""
    notes = run.all_samples.attrs
    found = {
        "prompt": Setting(notes["style"], notes["prompt"]),
        "max_new_tokens": Setting("" if notes.get("own_responses") else str(answer_budgets.get(run.paths.model, ""))),
        "dtype": Setting(notes["dtype"]),
        "quantisation": Setting(notes.get("quantisation") or "none"),
        "device": Setting(notes["device"].partition(":")[0]),
    }
    if of_probe:
        scores = read_csv(run.paths.probed(run.site, run.token, "probes.csv"))
        found["best layer"] = Setting(f"{run.layer} of {len(scores)}")
        found["probe's c"] = Setting(f"{scores.c.iloc[0]:g}")
    usable = run.all_samples.index[run.all_samples.excluded.isna()]
    return found | {"usable questions": Setting(str(len(usable)), "\n".join(sorted(usable)))}


def also_differs(own: Mapping[str, Setting], other: Mapping[str, Setting]) -> str:
    """Of two runs' `settings`, as in "prompt (few_shot against chat); dtype (float32 against bfloat16)"."""

    def values(first: str, second: str) -> str:
        return f"{first} against {second}" if first != second else f"both {first}, but not the same"

    return "; ".join(
        f"{name} ({values(one.said, other[name].said)})" for name, one in own.items() if one != other[name]
    )

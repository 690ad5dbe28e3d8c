"""The part `profile`: the figure's run with every job's stack sampled, and where its slowest rule spends its time.

A GPU computes asynchronously, so its time shows at the lines that wait for it, and not by kernel. The samples are kept
in stacks/RULE.JOB.folded, as folded stacks in milliseconds, from which flame graphs are drawn.
"""

import os
from collections import Counter, defaultdict
from pathlib import Path
from unittest.mock import patch

from benchmarks.gpu.record import Record
from benchmarks.gpu.study import check_figure

SAMPLER = Path(__file__).with_name("sampler")
MOST_LINES = 20
Stacks = Counter[tuple[str, ...]]  # seconds


def check_profile(device: str, record: Record, folder: Path) -> None:
    stacks = record.path.with_name("stacks")
    stacks.mkdir(exist_ok=True)
    for earlier in stacks.glob("*.folded"):
        earlier.unlink()
    with patch.dict(os.environ, {"ANCHORPROBE_STACKS": str(stacks)}):
        check_figure(device, record, folder, imports=[SAMPLER])
    with record.section("The slowest rule"):
        show_slowest(record, stacks)


def show_slowest(record: Record, folder: Path) -> None:
    if not (rules := _read(folder)):
        record.fail("No job was sampled.")
        return
    rule, stacks = max(rules.items(), key=lambda pair: pair[1].total())
    record.figure(rule, f"{stacks.total():.1f} s")
    everywhere = set.intersection(*map(_functions, stacks))  # such as the worker's own loop
    functions, ours, innermost = Counter(), Counter(), Counter()
    for stack, seconds in stacks.items():
        functions.update(dict.fromkeys(_functions(stack) - everywhere, seconds))
        ours[next(filter(_is_ours, reversed(stack)), stack[-1])] += seconds
        innermost[stack[-1]] += seconds
    for title, found in [
        ("anchorprobe's functions, with all that they call", functions),
        ("anchorprobe's lines, with the libraries that they call", ours),
        ("The innermost lines", innermost),
    ]:
        record.say(f"\n  {title}")
        for name, seconds in found.most_common(MOST_LINES):
            record.say(f"  {seconds:7.2f} s {seconds / stacks.total():4.0%}  {name}")


def _read(folder: Path) -> dict[str, Stacks]:
    rules: dict[str, Stacks] = defaultdict(Counter)
    for file in folder.glob("*.folded"):
        for line in file.read_text(encoding="utf-8").splitlines():
            stack, _, milliseconds = line.rpartition(" ")
            rules[file.name.partition(".")[0]][tuple(stack.split(";"))] += int(milliseconds) / 1000
    return rules


def _functions(stack: tuple[str, ...]) -> set[str]:
    return {frame.partition(":")[0] for frame in filter(_is_ours, stack)}


def _is_ours(frame: str) -> bool:
    return frame.startswith(("anchorprobe.", "(imports)"))

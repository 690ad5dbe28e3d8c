"""The probes of long answers, which score every token."""

from anchorprobe.detectors.method import Method
from anchorprobe.long_answers.methods import DEFAULT, TITLES

METHODS = [
    Method(name=name, title=TITLES[name], kind="long", needs=needs)
    for name, needs in {DEFAULT: [], "tokens_attention": ["attention"]}.items()
]

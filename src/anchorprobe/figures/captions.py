"""The captions of the figures under `figures`, which are written beside them and shown in the report."""

from anchorprobe.config.figure import FigureSettings

_CURVES = {
    "question": "ΔP when attention to the key words is cut, for samples whose verdict flips (solid) and the rest "
    "(dashed).",
    "random": "ΔP when attention to as many random other tokens is cut, for the samples that the cut of the key words "
    "makes Q-Anchored (solid) and A-Anchored (dashed).",
    "context": "ΔP when attention to the passage is cut, for samples whose verdict flips (solid) and the rest "
    "(dashed).",
}
_COMPANION = (
    "How many verdicts the knockout flips beside its random control, the two ΔP curves, each sample's logit after "
    "against before, and how good the probes are. The dotted lines follow from one mechanism, in which all samples "
    "keep the same share of their logit: only what departs from them needs more."
)


def delta_p_caption(options: FigureSettings, faint: bool, by_value: bool) -> str:
    """`faint` says that some mean rests on too few samples."""
    probed = {} if by_value else options.setups or {}
    places = {name: f"site {site}, token {token}" for name, (site, token) in probed.items()}
    where = "Set-ups: " + "; ".join(f"{name} at {place}" for name, place in places.items()) + "."
    said = [_CURVES[options.condition], "A panel for each of the most frequent values." * by_value]
    return _joined([*said, where if places else _where(options)], options, faint)


def companion_caption(options: FigureSettings, faint: bool) -> str:
    return _joined([_COMPANION, _where(options)], options, faint)


def _where(options: FigureSettings) -> str:
    return f"Site {options.site}, token {options.token}."


def _joined(sentences: list[str], options: FigureSettings, faint: bool) -> str:
    note = f"Faint lines are means of fewer than {options.fewest} samples." * faint
    return " ".join(filter(None, [*sentences, "Bands are 95% intervals.", note])) + "\n"

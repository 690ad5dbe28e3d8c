"""The first lines of `anchorprobe check`: the code that a study would run, and the servers that it would contact."""

import os
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import constants

from anchorprobe.config.catalog import BENCHMARKS
from anchorprobe.config.paths import READER
from anchorprobe.detectors.shared_pass import shared_passes
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.keys import describe_key, how_to_send_key, key_for
from anchorprobe.runtime.plugins import plugin_files
from anchorprobe.study.reading import LeftOut
from anchorprobe.study.study import Study


def what_it_trusts(study: Study, left_out: LeftOut) -> Iterator[str | AnchorprobeError]:
    """Yield lines and errors, as `check_study` does. Texts from the study are quoted, so none can pass for a line."""
    plugins = [*study.plugins, *left_out.plugins]
    yield "Plugins, whose code a run executes with your rights:" if plugins else "Plugins: none."
    for name in plugins:
        try:
            files = plugin_files(name)
        except AnchorprobeError as error:
            yield error
            files = []
        yield f"  {name!r}" + (f", at {os.path.commonpath(files)!r}" if files else "")
    for (kind, name), plugin in study.registry.plugin_of.items():
        yield f"  {plugin.name!r} defines the {kind.__name__.lower()} {name}."
    if left_out.plugins:
        unchecked = f", and neither were the keys {list(left_out.keys)}" * bool(left_out.keys)
        yield f"  They were not run or checked{unchecked}. If you trust them, add --run-plugins."
    servers = list(dict.fromkeys(_servers(study)))
    yield "Servers that a run contacts:" if servers else "Servers: none."
    yield from servers
    yield ""


def _servers(study: Study) -> Iterator[str]:
    varied = study.variants.values()
    if repositories := list(dict.fromkeys(name for one in varied for name in _repositories(one))):
        yield f"  {constants.ENDPOINT}, with your Hugging Face token if you have one, to download {repositories}"
    for role, server, sent in [
        *(("judge", one.labels.judge, "questions, gold answers and responses") for one in varied),
        *(("extractor", one.spans.extractor, "questions and responses") for one in varied),
    ]:
        if server:
            yield f"  {server.url!r}, the {role}, which is sent the {sent}, and {describe_key(server)}."
            if not key_for(server):
                yield f"    {how_to_send_key(server)}"


def _repositories(study: Study) -> list[str]:
    used = {READER: study.spans.answer == "reader"}
    for shared in shared_passes().values():
        used |= dict.fromkeys(shared.helpers(study.detector_options), shared in study.chosen_passes)
    models = [model for name, model in study.checkpoints.items() if used.get(name, True)]
    named = [name for model in models for name in (model.id, model.adapter or "") if name]
    found = [name for name in named if not Path(name).expanduser().is_dir()]
    folders = (Path(model.id).expanduser() for model in models)
    found += [f"the base model of {one}" for one in folders if one.is_dir() and not (one / "config.json").exists()]
    for name, dataset in study.datasets.items():
        if study.on_hub(name):
            found.append(dataset.hub.id if dataset.hub else BENCHMARKS[name].repository)
    return list(dict.fromkeys(found))

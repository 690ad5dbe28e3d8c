"""What `anchorprobe plan` expects of a model. This is all that the check imports from outside the engine."""

from transformers import PreTrainedModel


def planned_gb(model: PreTrainedModel) -> str:
    try:
        from anchorprobe.config.options import Size
        from anchorprobe.study.needs import estimate, hardware
        from anchorprobe.study.reading import study_of
    except ModuleNotFoundError as error:
        if str(error.name).startswith("anchorprobe"):
            raise
        return f"needs {error.name}"
    options = {"id": "random", "dtype": str(model.dtype).removeprefix("torch.")}
    study = study_of({"models": {"random": options}, "datasets": {"cities": {}}})
    config = model.config
    size = Size(billions=model.num_parameters() / 1e9, layers=config.num_hidden_layers, width=config.hidden_size)
    return f"{estimate(study, 'random', size, hardware(study, True)).gpu_gb:.1f}"

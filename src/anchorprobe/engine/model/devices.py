"""Where a model takes its inputs."""

import torch
from transformers import PreTrainedModel


def input_device(model: PreTrainedModel) -> torch.device:
    """Where to make the token ids for `model`.

    Weights that accelerate has offloaded are on `meta`, which holds no values. It moves ids from the CPU by itself.
    """
    return torch.device("cpu") if model.device.type == "meta" else model.device

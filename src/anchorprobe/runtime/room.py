"""How the job of an offloaded model divides its memory."""

from dataclasses import dataclass

PASS_TOKENS, PASS_TOKENS_ON_GPU = 2048, 16_384  # the most in one forward pass of an offloaded model


@dataclass(frozen=True)
class Room:
    """All sizes are in GB. The default keeps no layer, and leaves enough for small passes."""

    work_gb: float = 1  # where the model computes: the activations of a pass, and keys and values
    recorded_gb: float = 1  # on the host: the activations of answers that are still being generated
    device_gb: float = 0  # the layers that stay on the GPUs
    host_gb: float = 0  # further layers, which stay in host memory in the checkpoint's own precision

"""What this machine's processor can do. It is told without importing torch."""

from functools import cache
from pathlib import Path

CPU_INFO = Path("/proc/cpuinfo")


@cache
def cpu_has_bfloat16() -> bool:
    """Whether it multiplies in bfloat16 itself, with AVX512-BF16. Only Linux says so."""
    return CPU_INFO.exists() and "avx512_bf16" in CPU_INFO.read_text(encoding="utf-8").split()

"""Notes a Ctrl-C, which Snakemake would report as a failed job."""

import atexit
import signal
import sys
import threading
from types import FrameType

from anchorprobe.errors import GO_ON

interrupted = threading.Event()


def note_interrupts() -> None:
    """From now on, Ctrl-C sets `interrupted`, and the process's last line says how to go on."""

    def handle(number: int, frame: FrameType | None) -> None:
        if not interrupted.is_set():
            interrupted.set()
            atexit.register(print, f"The run was interrupted. {GO_ON}", file=sys.stderr)
        raise KeyboardInterrupt

    is_usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler  # a shell may have said to ignore it
    if is_usual and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, handle)

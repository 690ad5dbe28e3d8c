"""Processes that outlast a job, so that the next one finds its libraries imported and its model loaded.

A worker has a slot: a socket and a lock in a folder that only the user can enter. A job locks a free slot, starts that
slot's worker if there is none, sends it a request in JSON, and waits. A worker does one job at a time. It ends when a
job fails or is killed, when its socket is deleted, or when it is no longer wanted.

Every job starts by importing this module, which therefore imports little.
"""

import hashlib
import json
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NoReturn, Protocol

from filelock import BaseFileLock, FileLock, Timeout

FOLDER_VARIABLE = "ANCHORPROBE_WORKERS"
POLL_SECONDS = 0.2
# A fork saves the imports, but macOS's own libraries are not safe to use after one.
SPAWNS = sys.platform == "darwin"
Request = dict[str, Any]


class Worker(Protocol):
    def work(self, request: Request) -> int:
        """Do the job, and return its exit status."""

    def is_wanted(self, idle_seconds: float) -> bool: ...


def hand_over(folder: Path, kind: str, request: Request, worker: str) -> int | None:
    """Have a worker of that `kind` do the job, and return its exit status, or None if the worker was killed.

    The job's output goes where this process's does. `worker` names a class as MODULE:NAME, which a new worker makes
    from its first request. That worker may be forked from this process, which therefore must have no other thread.
    """
    with _free_slot(folder, kind) as slot:
        try:
            connection = _connect(slot)
        except (FileNotFoundError, ConnectionRefusedError):
            _start(slot, worker, request)
            connection = _connect(slot)
        with connection, suppress(ConnectionError):
            socket.send_fds(connection, [b"\0"], [1, 2])
            connection.sendall(json.dumps(request).encode() + b"\n")
            if reply := connection.recv(1):
                if reply[0]:
                    connection.recv(1)  # the next job must not reach this worker while it ends
                return reply[0]
    return None


def dismiss(folder: Path, kind: str) -> None:
    """Have the workers of that kind end, once they are idle."""
    for slot in folder.glob(f"{_short(kind)}-*.socket"):
        slot.unlink(missing_ok=True)


def _short(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


@contextmanager
def _free_slot(folder: Path, kind: str) -> Iterator[Path]:
    """Hold the first slot that no job has. Jobs in different conda environments share no worker."""
    for number in count():
        slot = folder / f"{_short(kind)}-{_short(sys.executable)}-{number}.socket"
        try:
            held = _lock(slot).acquire()
        except Timeout:
            continue
        with held:
            yield slot
            return


def _lock(slot: Path) -> BaseFileLock:
    """A forked worker does not keep its parent's lock: filelock closes it in the child."""
    return FileLock(slot.with_suffix(".lock"), timeout=0)


def _connect(slot: Path) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as connection, chdir(slot.parent):  # a socket's path has about 100 bytes
        connection.connect(slot.name)
        return connection.dup()


def _start(slot: Path, worker: str, first: Request) -> None:
    slot.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        with chdir(slot.parent):
            listener.bind(slot.name)
        listener.listen()
        if SPAWNS:
            code = f"import json, sys; sys.path, *rest = json.load(sys.stdin); import {__name__} as m; m.live(*rest)"
            with tempfile.TemporaryFile("w+") as stdin:
                json.dump([sys.path, listener.fileno(), str(slot), worker, first], stdin)
                stdin.seek(0)
                subprocess.Popen([sys.executable, "-P", "-c", code], stdin=stdin, pass_fds=[listener.fileno()])
        elif not os.fork():
            live(listener.detach(), str(slot), worker, first)


def live(listener: int, slot: str, worker: str, first: Request) -> NoReturn:
    """The whole life of a worker's process."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        _serve(socket.socket(fileno=listener), Path(slot), pkgutil.resolve_name(worker)(first))
    except BaseException:
        traceback.print_exc()
    _leave()


def _serve(listener: socket.socket, slot: Path, worker: Worker) -> None:
    idle_since = time.monotonic()
    while slot.exists():
        if select.select([listener], [], [], POLL_SECONDS)[0]:
            with listener.accept()[0] as connection:
                if status := _do_job(connection, worker):
                    slot.unlink(missing_ok=True)  # whatever failed may have left the process in any state
                connection.sendall(bytes([status]))
                if status:
                    _leave()
            idle_since = time.monotonic()
        elif not worker.is_wanted(time.monotonic() - idle_since):
            with suppress(Timeout), _lock(slot):  # so no job is about to connect
                slot.unlink(missing_ok=True)


def _do_job(connection: socket.socket, worker: Worker) -> int:
    streams = socket.recv_fds(connection, 1, 2)[1]
    with connection.makefile("rb") as received:
        request = json.loads(received.readline())
    finished = threading.Event()

    def end_with_the_job() -> None:
        with suppress(OSError, ValueError):
            connection.recv(1)  # it sends nothing more, so this returns when its process has ended
        if not finished.is_set():
            _leave()

    threading.Thread(target=end_with_the_job, daemon=True).start()
    _redirect(streams)
    status = worker.work(request)
    _redirect([os.open(os.devnull, os.O_WRONLY) for _ in streams])  # or a pipe would stay open while the worker idles
    finished.set()
    return status


def _redirect(streams: list[int]) -> None:
    for stream, number, own in zip((sys.stdout, sys.stderr), (1, 2), streams, strict=True):
        with suppress(OSError):
            stream.flush()
        os.dup2(own, number)
        os.close(own)


def _leave() -> NoReturn:
    os._exit(1)  # everything is on disk, and tearing torch down takes a second

"""Processes that outlast a job, so that the next one finds its libraries imported and its model loaded.

A worker has a seat: a socket and a lock in a folder that only the user can enter. A job locks a free seat, forks that
seat's worker if there is none, sends it a request in JSON, and waits. A worker does one job at a time. It ends when a
job fails or is killed, when its socket is deleted, or when it is no longer wanted.

Every job starts by importing this module, which therefore uses only the standard library.
"""

import fcntl
import hashlib
import json
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import chdir, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any, NoReturn, Protocol

FOLDER_VARIABLE = "ANCHORPROBE_WORKERS"
POLL_SECONDS = 0.2
Request = dict[str, Any]


class Worker(Protocol):
    def work(self, request: Request) -> int:
        """Do the job, and return its exit status."""

    def is_wanted(self, idle_seconds: float) -> bool: ...


def hand_over(folder: Path, kind: str, request: Request, start: Callable[[], Worker]) -> int | None:
    """Have a worker of that `kind` do the job, and return its exit status, or None if the worker was killed.

    The job's output goes where this process's does. `start` is called in a new worker's process, which is forked from
    this one. So this one must have no other thread, and should have imported little.
    """
    seat, lock = _free_seat(folder, kind)
    with lock:
        try:
            connection = _connect(seat)
        except (FileNotFoundError, ConnectionRefusedError):
            _fork(seat, lock, start)
            connection = _connect(seat)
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
    for seat in folder.glob(f"{_short(kind)}-*.socket"):
        seat.unlink(missing_ok=True)


def _short(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def _free_seat(folder: Path, kind: str) -> tuple[Path, IO[bytes]]:
    """The first seat that no job has, and its lock. Jobs in different conda environments share no worker."""
    seats = (folder / f"{_short(kind)}-{_short(sys.executable)}-{number}.socket" for number in count())
    return next((seat, lock) for seat in seats if (lock := _lock(seat)))


def _lock(seat: Path) -> IO[bytes] | None:
    lock = seat.with_suffix(".lock").open("ab")
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return lock
    lock.close()
    return None


def _connect(seat: Path) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as connection, chdir(seat.parent):  # a socket's path has about 100 bytes
        connection.connect(seat.name)
        return connection.dup()


def _fork(seat: Path, lock: IO[bytes], start: Callable[[], Worker]) -> None:
    seat.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        with chdir(seat.parent):
            listener.bind(seat.name)
        listener.listen()
        if not os.fork():
            lock.close()
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            try:
                _serve(listener, seat, start())
            except BaseException:
                traceback.print_exc()
            _leave()


def _serve(listener: socket.socket, seat: Path, worker: Worker) -> None:
    idle_since = time.monotonic()
    while seat.exists():
        if select.select([listener], [], [], POLL_SECONDS)[0]:
            with listener.accept()[0] as connection:
                if status := _do_job(connection, worker):
                    seat.unlink(missing_ok=True)  # whatever failed may have left the process in any state
                connection.sendall(bytes([status]))
                if status:
                    _leave()
            idle_since = time.monotonic()
        elif not worker.is_wanted(time.monotonic() - idle_since) and (lock := _lock(seat)):
            with lock:  # so no job is about to connect
                seat.unlink(missing_ok=True)
            return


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

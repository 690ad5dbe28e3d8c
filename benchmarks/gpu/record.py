"""What a part has found. Each line is printed and added to a file at once, so a part that is killed loses none."""

import re
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Record:
    path: Path

    @classmethod
    def new(cls, path: Path) -> Self:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        return cls(path)

    @property
    def failures(self) -> list[str]:
        return re.findall(r"^FAILED: (.*)", self.path.read_text(encoding="utf-8"), re.MULTILINE)

    def say(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            print(text, file=file)
        print(text, flush=True)

    def figure(self, label: str, value: object) -> None:
        self.say(f"  {label:<47} {value}")

    def fail(self, cause: str) -> None:
        self.say(f"FAILED: {cause}")

    @contextmanager
    def section(self, title: str) -> Iterator[None]:
        """An error is one more failure. The other sections still run, since time on a GPU is scarce."""
        self.say(f"\n{title}")
        started = time.perf_counter()
        try:
            yield
        except Exception as error:
            self.say("".join(traceback.format_tb(error.__traceback__)).rstrip())
            self.fail(f"{title}: {type(error).__name__}: {error}")
        self.figure("took", f"{time.perf_counter() - started:.0f} s")

"""Lets workflow tests skip the seconds that Snakemake and each job spend on imports.

`warm.py SOCKET` imports the libraries once, and forks for each request: Snakemake itself, or one of its scripts.
Nothing else differs but what is remembered, and test_faults.py and test_install.py also run without this. The variable
WARM_SETUP holds code that every process runs first, with which a test pretends another release or device.
"""

import gc
import importlib
import json
import os
import pkgutil
import runpy
import socket
import socketserver
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from functools import cache
from pathlib import Path


def request(address, cwd, env, **what):
    """Have the server run a `script`, or Snakemake with `arguments`. Returns the exit status and all output."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(900)
        connection.connect(address)
        connection.sendall(json.dumps({"cwd": os.fspath(cwd), "env": dict(env), **what}).encode() + b"\n")
        output, _, status = connection.makefile("rb").read().rpartition(b"\0")
    return (int(status), output.decode()) if status.isdigit() else (1, (output + status).decode())


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        asked = json.loads(self.rfile.readline())
        os.chdir(asked["cwd"])
        os.environ.clear()
        os.environ.update(asked["env"])
        for stream in (1, 2):
            os.dup2(self.connection.fileno(), stream)
        os.fsync = lambda _: None  # no test cuts the power
        leave, own = os._exit, os.getpid()

        def report_and_leave(status):
            if os.getpid() != own:  # a worker that the job has forked
                leave(status)
            self.connection.sendall(b"\0%d" % status)
            self.connection.shutdown(socket.SHUT_RDWR)  # nobody need wait until the memory is freed
            leave(status)

        os._exit = report_and_leave  # a job ends with it
        report_and_leave(self.run(asked))

    def run(self, asked):
        try:
            if os.environ.get("WARM_BLANK_FIGURES"):
                blank_figures()
            exec(os.environ.get("WARM_SETUP", ""), {})
            if "script" in asked:
                runpy.run_path(asked["script"], run_name="__main__")
            else:
                snakemake(self.server.server_address, asked["arguments"])
        except SystemExit as stop:
            return int(bool(stop.code))
        except BaseException:
            traceback.print_exc()
            return 1
        finally:
            sys.stdout.flush()
        return 0


class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    pass


def snakemake(address, arguments):
    from snakemake.cli import main
    from snakemake.script import PythonScript

    def execute_script(self, fname, edit=False):
        started = time.time()
        status, output = request(address, os.path.realpath("."), os.environ, script=os.fspath(fname))
        self.bench_record.running_time = time.time() - started
        sys.stderr.write(output)
        if status:
            raise subprocess.CalledProcessError(status, fname)

    PythonScript.execute_script = execute_script
    translate_once(Path(address).parent)
    main(arguments)


def translate_once(folder):
    """Snakemake turns each rules file into Python at every start. The server's first run keeps that in `folder`."""
    from snakemake import workflow

    from anchorprobe.runtime.storage import digest, read_json, write_json

    def remembered(path, own, linemap, rulecount):
        kept = folder / digest(Path(str(path)).read_text(), rulecount)
        if not kept.exists():
            write_json(kept, {"parsed": parse(path, own, linemap, rulecount=rulecount), "lines": [*linemap.items()]})
        found = read_json(kept)
        linemap.update(found["lines"])
        return found["parsed"]

    parse, workflow.parse = workflow.parse, remembered


def blank_figures():
    """Figures are put together as ever, and saved as a blank. Rendering them is most of a tiny study's time."""
    from matplotlib.figure import Figure
    from matplotlib.transforms import Bbox
    from PIL import Image

    Figure.draw_without_rendering = lambda _: None
    Figure.get_tightbbox = lambda _: Bbox.unit()
    Figure.savefig = lambda _, path, **__: Image.new("RGB", (1, 1)).save(path, "PNG")


def warm_up():
    """Import what jobs use, and use it once, since much is loaded only then."""
    import io
    import tempfile

    import pandas as pd
    import smart_open
    import tiny
    from matplotlib.figure import Figure

    import anchorprobe
    from anchorprobe.answers.prompts import load_tokenizer
    from anchorprobe.config.options import ComputeOptions
    from anchorprobe.labels.rules.grading import is_correct
    from anchorprobe.models.checkpoints import resolve
    from anchorprobe.models.session import Session
    from anchorprobe.runtime import storage
    from anchorprobe.study.costs import core_gflops
    from anchorprobe.study.reading import study_of

    for module in pkgutil.walk_packages(anchorprobe.__path__, "anchorprobe."):
        if module.name != "anchorprobe.questions.hub":
            importlib.import_module(module.name)
    for name in ("llama", "mistral", "qwen3", "distilbert"):
        importlib.import_module(f"transformers.models.{name}.modeling_{name}")
    others = "snakemake.cli snakemake.workflow snakemake.script snakemake.iocontainers snakemake.benchmark pulp"
    others += " snakemake.scheduling.job_scheduler snakemake.storage snakemake.utils nbformat"
    others += " pyarrow.dataset pyarrow.parquet sklearn.linear_model sklearn.feature_extraction.text"
    for name in others.split():
        importlib.import_module(name)
    sys.modules["snakemake.cli"].get_argument_parser()  # finds its plugins
    (figure := Figure(layout="constrained")).subplots().set_title("ΔP")
    for kind in ("pdf", "png"):
        figure.savefig(io.BytesIO(), format=kind)
    for response, gold in [("South Sudan", "Sudan"), ("Vesalius", "Andreas Vesalius")]:  # the lists of places and words
        is_correct(response, [gold], "")
    smart_open.parse_uri = cache(smart_open.parse_uri)  # which makes a class at each of Snakemake's many calls
    core_gflops()
    with tempfile.TemporaryDirectory() as folder:
        file = tiny.write_jsonl(Path(folder, "questions.jsonl"), tiny.made_up_questions(5))
        study_of({"models": {"m": {"id": "a/b"}}, "datasets": {"nq": {}, "mine": {"path": file}}})
        checkpoint = resolve(tiny.save_model(folder), None)
        ids = load_tokenizer(checkpoint)("What").input_ids
        Session(checkpoint, "float32", ComputeOptions(device="cpu")).engine.generate([ids], 1, bool)
        table = pd.DataFrame({"model": ["a"], "n": 1, "ids": [ids]})
        for write, read in [(storage.write_table, storage.read_table), (storage.write_csv, storage.read_csv)]:
            write(f"{folder}/table", table)
            read(f"{folder}/table").query("n > 0").groupby("model").n.mean()
    gc.freeze()  # or each fork's first collection would copy every page


if __name__ == "__main__":
    gc.set_threshold(100_000)
    warm_up()
    with Server(sys.argv[1], Handler) as server, suppress(KeyboardInterrupt):
        print("ready", flush=True)
        server.serve_forever()

"""Lets workflow tests skip the seconds that each job spends on imports.

`warm.py serve SOCKET` imports the libraries once and forks for each script. `warm.py snakemake SOCKET ...` is
Snakemake with its scripts sent there. Nothing else differs, and test_faults.py runs without this.
"""

import importlib
import json
import os
import pkgutil
import runpy
import socket
import socketserver
import subprocess
import sys


class Script(socketserver.StreamRequestHandler):
    def handle(self):
        request = json.loads(self.rfile.readline())
        if (pid := os.fork()) == 0:
            os.chdir(request["cwd"])
            os.environ.clear()
            os.environ.update(request["env"])
            for stream in (1, 2):
                os.dup2(self.connection.fileno(), stream)
            runpy.run_path(request["script"], run_name="__main__")  # ends with os._exit
        self.wfile.write(b"\0%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    pass


def serve(address):
    import anchorprobe

    for module in pkgutil.walk_packages(anchorprobe.__path__, "anchorprobe."):
        importlib.import_module(module.name)
    for name in ("llama", "mistral", "qwen3", "distilbert"):
        importlib.import_module(f"transformers.models.{name}.modeling_{name}")
    for name in ("snakemake.iocontainers", "snakemake.logging", "matplotlib.backends.backend_pdf", "pyarrow.dataset"):
        importlib.import_module(name)
    with Server(address, Script) as server:
        print("ready", flush=True)
        server.serve_forever()


def snakemake(address, *arguments):
    from snakemake.benchmark import benchmarked
    from snakemake.cli import main
    from snakemake.script import PythonScript

    def execute_script(self, fname, edit=False):
        with benchmarked(benchmark_record=self.bench_record), socket.socket(socket.AF_UNIX) as connection:
            connection.connect(address)
            request = {"script": os.fspath(fname), "cwd": os.path.realpath("."), "env": dict(os.environ)}
            connection.sendall(json.dumps(request).encode() + b"\n")
            output, _, status = connection.makefile("rb").read().rpartition(b"\0")
        sys.stderr.write(output.decode())
        if status != b"0":
            raise subprocess.CalledProcessError(int(status or 1), fname)

    PythonScript.execute_script = execute_script
    main(list(arguments))


if __name__ == "__main__":
    {"serve": serve, "snakemake": snakemake}[sys.argv[1]](*sys.argv[2:])

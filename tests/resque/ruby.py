"""A Ruby process that stays up, since loading Active Job or Sinatra takes seconds."""

import json
import shutil
import subprocess
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"
WRAPPER = "ActiveJob::QueueAdapters::ResqueAdapter::JobWrapper"


def ruby_lacks(library):
    """Why `library` cannot be loaded, or None."""
    if not shutil.which("ruby"):
        return "ruby is not on PATH"
    if subprocess.run(["ruby", "-e", f'require "{library}"'], capture_output=True).returncode:
        return f'require "{library}" fails in Ruby'
    return None


class Ruby:
    """`ruby(code, input)` gives the value of `code`, in which `input` is a variable."""

    def __init__(self, program):
        command = ["ruby", "-W0", "-Eutf-8", "-r", PROGRAMS / program, PROGRAMS / "evaluate.rb"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __call__(self, code, input=None):
        self._process.stdin.write(json.dumps([code, input]).encode() + b"\n")
        self._process.stdin.flush()
        reply = json.loads(self._process.stdout.readline())
        assert "error" not in reply, reply["error"]
        return reply["value"]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.__exit__(*error)

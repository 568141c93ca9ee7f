"""The tutorial's blocks run in their order in a fresh folder, and each prints what the `text` block after it shows."""

import io
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import pytest
import uvicorn
from typer.main import get_command

from popmask.cli import app
from popmask.cli.service.downloads import download_app
from tests.examples.blocks import TUTORIAL, blocks_of
from tests.examples.stand_ins import ROOT
from tests.samples import fix_key

ADDRESS = "http://127.0.0.1:4201"


class Reader:
    """Types the tutorial's commands. popmask is installed already, and the downloads are on a free port."""

    def __init__(self, cli, stack):
        self.cli, self.stack, self.address, self.statuses = cli, stack, ADDRESS, []

    def type(self, line):
        match shlex.split(line.replace(ADDRESS, self.address)):
            case ["scripts/setup"] | [".", ".venv/bin/activate"]:
                return ""
            case ["cd", folder]:
                os.chdir(folder)
                return ""
            case ["popmask", "serve", *arguments]:
                return self.serve(get_command(app).commands["serve"].make_context("serve", arguments).params)
            case ["popmask", *arguments]:
                return self.popmask(arguments)
            case ["python", *arguments]:
                return subprocess.check_output([sys.executable, *arguments], text=True)
            case words:
                return subprocess.check_output(words, text=True)

    def popmask(self, arguments):
        fix_key(Path("out"))  # with the seed, so that every test sees the same draws
        if arguments[0] == "run":
            Path(arguments[1]).write_text(Path(arguments[1]).read_text() + "\nseed: 1\n")
        result = self.cli(*arguments)
        self.statuses.append((arguments[0], result.exit_code))
        return result.stdout + result.stderr

    def serve(self, options):
        """The service's download server alone. tests/service starts the whole, which takes half a minute."""
        listener = self.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        downloads = download_app(Path(options["out"], "public").resolve(), None, self.address)
        server = uvicorn.Server(uvicorn.Config(downloads, log_config=None, lifespan="off"))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        self.stack.callback(thread.join)
        self.stack.callback(setattr, server, "should_exit", True)
        return ""

    def python(self, block):
        code = "\n" * block.line + block.text.replace(ADDRESS, self.address)
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, TUTORIAL, "exec"), {})  # noqa: S102
        return printed.getvalue()


def missing_lines(shown, printed):
    """Spacing does not count, and ... stands for any text."""
    printed = " ".join(printed.split())
    patterns = {line: ".*".join(map(re.escape, " ".join(line.split()).split("..."))) for line in shown.splitlines()}
    return [line for line, pattern in patterns.items() if not re.search(pattern, printed)]


def test_the_tutorial_runs_and_prints_what_it_shows(cli, prefect_server, tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    shutil.copy(ROOT / "data/make_survey.py", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        reader, printed = Reader(cli, stack), ""
        for block in blocks_of(TUTORIAL):
            if block.kind == "sh":
                printed = "".join(map(reader.type, block.text.splitlines()))
            elif block.kind == "python":
                printed = reader.python(block)
            elif block.kind == "text":
                assert missing_lines(block.text, printed) == [], f"{block} is not in:\n{printed}"
            else:
                pytest.fail(f"{block} is of a kind that this test does not run.")
    assert reader.statuses == [("mask", 3), ("init", 0), ("run", 0), ("verify", 0)]

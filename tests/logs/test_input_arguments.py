import json
import os
import pty
import subprocess
import sys

import pytest

from stopwise.cli import main
from tests.logs.builders import atif, atif_step, write


@pytest.fixture
def log(tmp_path):
    return str(write(tmp_path / "run.json", atif(steps=[atif_step(model_name="acme/1.5")])))


def cost(capsys, *words):
    assert main(["audit", *words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)["cost_usd"]


def test_a_price_on_the_command_line(log, capsys):
    assert cost(capsys, log) is None
    assert cost(capsys, log, "--price", "acme/1.5=$10, 100") == pytest.approx(0.002)
    assert cost(capsys, log, "--price", "acme/1.5=10,100,0") == pytest.approx(0.0016)


@pytest.mark.parametrize(
    "text", ['\ufeff["acme/1.5"]\r\ninput = 10\r\noutput = 100', '{"acme/1.5": {"input": 10, "output": 100}}']
)
def test_a_file_of_prices(log, tmp_path, capsys, text):
    (tmp_path / "prices").write_text(text)
    assert cost(capsys, log, "--prices", str(tmp_path / "prices")) == pytest.approx(0.002)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--price", "acme=10"], "must look like"),
        (["--price", "acme=-1,2"], "from 0 up"),
        (["--price", "acme=2,5,10,0"], "decimal point"),
        (["--prices", "missing.toml"], "no such file"),
        (["--labels", "missing.csv"], "no such file"),
        (["--processes", "0"], "at least 1"),
    ],
)
def test_a_bad_argument_is_explained(log, capsys, words, message):
    assert main(["audit", log, *words]) == 2
    assert message in capsys.readouterr().err


def test_progress_shows_on_a_terminal_and_leaves_the_json_alone(log):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "stopwise", "audit", log, "--json"]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}, check=True
    )
    os.close(theirs)
    with os.fdopen(ours, "rb", 0) as terminal:
        assert b"Reading" in terminal.read(10_000)
    assert json.loads(done.stdout)["runs"] == 1

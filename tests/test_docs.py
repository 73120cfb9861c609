"""Every Python block and every console command in the manual runs, and every link leads somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stopwise import Policy

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The frameworks' examples need a model server, and run with the adapters' tests.
RUNNABLE = [page for page in PAGES if not str(page.relative_to(ROOT)).startswith("docs/frameworks")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="session")
def example_folder(tmp_path_factory, stopwise_command):
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(ROOT / "examples", folder / "examples")
    assert stopwise_command("demo", "--record", "runs", cwd=folder).returncode == 0
    return folder


@pytest.mark.parametrize(
    "page", [page for page in RUNNABLE if blocks(page, "(?:python|console)")], ids=lambda page: page.name
)
def test_examples_run(page, example_folder, tmp_path):
    shutil.copytree(example_folder, tmp_path, dirs_exist_ok=True)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    lines = "".join(blocks(page, "console")).replace("\\\n", "").splitlines()
    commands = [["bash", "-c", line[2:]] for line in lines if line.startswith("$ ")]
    for command in [*commands, [sys.executable, "-c", "\n".join(blocks(page, "python"))]]:
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"{command[-1]}\n{done.stderr}"


def test_policy_files_load(tmp_path):
    policies = [block for page in PAGES for block in blocks(page, "toml") if "[[rules]]" in block]
    assert policies
    for text in policies:
        (tmp_path / "policy.toml").write_text(text)
        assert Policy.load(tmp_path / "policy.toml").clauses


def test_links_lead_to_files():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []

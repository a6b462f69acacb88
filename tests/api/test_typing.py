import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SCRIPT = ROOT / "tests/api/user_script.py"


def check(tool, *arguments):
    pytest.importorskip(tool)
    run = subprocess.run([sys.executable, "-m", tool, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_the_script_runs():
    assert len(runpy.run_path(str(SCRIPT))["charts"]) == 4


def test_the_script_passes_mypy_strict():
    check("mypy", "--strict", SCRIPT)


def test_the_script_passes_pyright_strict(tmp_path, monkeypatch):
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # Or it looks online for a newer release.
    settings = {"typeCheckingMode": "strict", "reportUnnecessaryTypeIgnoreComment": "error"}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    (tmp_path / SCRIPT.name).write_text(SCRIPT.read_text())
    check("pyright", "--pythonpath", sys.executable, "--project", tmp_path)

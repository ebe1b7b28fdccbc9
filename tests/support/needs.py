"""Optional tools. A test skips without its tool, except in CI, where that is a failure."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"


def lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}; see scripts/install-test-tools")


def program(name, folder=None):
    return shutil.which(name, path=folder or f"{os.environ['PATH']}:/usr/sbin") or lacking(name)


def namespaces():
    if (
        not shutil.which("unshare")
        or subprocess.run(["unshare", "-nu", "true"], capture_output=True).returncode
    ):
        pytest.skip("network namespaces can't be made here; that takes root on Linux")

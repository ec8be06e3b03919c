"""The other tests of this folder, on the oldest PyTorch that migration supports."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from harness.product import CHECKOUT, PREFIX, cuda_include

OLDEST = "2.11.0"


@pytest.mark.full
def test_the_oldest_pytorch_passes_too(tmp_path):
    """Only torch is downloaded. The rest, NVIDIA's libraries included, is this environment's."""
    venv.create(tmp_path)
    packages = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(tmp_path)}))
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", packages]
    subprocess.run([*install, f"torch=={OLDEST}"], check=True)
    (packages / "nvidia").symlink_to(cuda_include().parents[1])
    (packages / "borrowed.pth").write_text("\n".join(filter(None, sys.path)))

    python = tmp_path / "bin/python"
    version = subprocess.check_output([python, "-c", "import torch; print(torch.__version__)"])
    assert version.decode().startswith(OLDEST)
    tests = [python, "-m", "pytest", "-q", "-m", "not full", Path(__file__).parent]
    env = os.environ | {"AGA_TEST_PREFIX": str(PREFIX)}
    subprocess.run(tests, cwd=CHECKOUT, env=env, check=True)

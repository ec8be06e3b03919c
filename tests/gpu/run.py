"""Runs the GPU tests, on the machine's real GPUs if it has any.

    python tests/gpu/run.py [WHEEL] [PYTEST_OPTION...]

With a wheel, that is what is tested. It is unpacked into a temporary folder, so nothing is needed
but Python, PyTorch, pytest and a C compiler: no network, no pip and no root.
"""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path


def unpack(wheel, folder):
    """Returns the prefix, laid out as pip would. Jobs find the package in it through agarun."""
    with zipfile.ZipFile(wheel) as archive:
        for entry in archive.infolist():
            Path(archive.extract(entry, folder)).chmod(0o755)
    (data,) = Path(folder).glob("*.data")
    (data / "scripts").rename(data / "data/bin")
    return data / "data"


def has_real_gpus(prefix):
    """Doctor's first check asks NVML. Its port is one with no broker, which might be simulated."""
    doctor = [prefix / "bin/gpu_assigner", "--port", "1", "doctor"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("AGA_")}
    said = subprocess.run(doctor, env=env, stdout=subprocess.PIPE, text=True, check=False).stdout
    found = not said.startswith("skipped")
    print(said if found else said.splitlines()[0])
    return found


def main(words):
    with tempfile.TemporaryDirectory() as folder:
        from_wheel = words and words[0].endswith(".whl")
        prefix = unpack(words.pop(0), folder) if from_wheel else Path(sys.prefix)
        gpus = "real" if has_real_gpus(prefix) else "simulated"
        print(f"Testing on {gpus} GPUs.", flush=True)
        env = {**os.environ, "AGA_TEST_PREFIX": str(prefix), "AGA_TEST_GPUS": gpus}
        command = [sys.executable, "-m", "pytest", Path(__file__).parent, *words]
        return subprocess.run(command, env=env, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

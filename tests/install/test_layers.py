"""The check of `make lint` for include cycles."""

import subprocess
import sys

import pytest

from harness.product import CHECKOUT


@pytest.mark.parametrize(
    ("includes", "culprit"),
    [
        ({"a/x.c": "b/y.h", "b/y.c": "c/z.h"}, None),
        ({"a/x.c": "a/y.h", "a/y.c": "a/x.h"}, None),
        ({"a/x.c": "b/y.h", "b/y.c": "c/z.h", "c/w.h": "a/v.h"}, "src/a/"),
        ({"a/b/c/x.c": "a/b/d/y.h", "a/b/d/z.c": "a/b/c/w.h"}, "src/a/b/c/"),
        ({"a/top.c": "a/b/x.h", "a/b/y.c": "a/top.h"}, "src/a/b/"),
    ],
    ids=["layers", "modules", "three folders", "deep", "through a module"],
)
def test_a_cycle_through_a_folder_fails(tmp_path, includes, culprit):
    for name, included in includes.items():
        file = tmp_path / "src" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f'#include "{included}"\n')
    command = [sys.executable, CHECKOUT / "scripts/check_layers.py", "src"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1 if culprit else 0, "")
    assert result.stdout.partition(" ")[0] == (culprit or "")

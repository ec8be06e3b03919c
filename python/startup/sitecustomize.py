"""Runs the `start.py` beside this file, then the sitecustomize that this file hides.

A folder that holds both is put on PYTHONPATH, which reaches every Python that a job starts,
whatever its environment. Such folders stack. This file must parse in any Python 3.
"""

import os
import sys


def _run() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120 (importing pathlib costs every start 5 ms)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    start = here + "/start.py"
    with open(start, "rb") as source:  # noqa: PTH123
        exec(compile(source.read(), start, "exec"), {"__name__": "start", "__file__": start})

    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        # The import that is running this file expects to find a module when it ends.
        sys.modules.setdefault(__name__, this)


_run()

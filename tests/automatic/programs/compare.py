"""Runs small programs, and prints a line of JSON with what each saw.

    compare.py ROUTE FILE [ARGUMENT...]

FILE has `programs(*arguments)`, which yields names and functions. Each function is given `move`,
which sends the job to its next stop on ROUTE (see shuttling.py), or with "-" does nothing.
"""

import gc
import json
import os
import runpy
import sys
import traceback

import torch
from shuttling import Shuttle

from adaptive_gpu_allocator._automatic import activation


def plain(value):
    if isinstance(value, torch.Tensor):
        kind = f"{value.device} {value.dtype} {list(value.shape)} {value.requires_grad}"
        return [kind, *value.detach().double().flatten().tolist()]
    return str(value)


def main(route, file, *arguments):
    torch.set_num_threads(1)
    shuttle = None if route == "-" else Shuttle(route, at_safe_points=False)
    visible = os.environ["CUDA_VISIBLE_DEVICES"]
    for name, program in runpy.run_path(file)["programs"](*arguments):
        try:
            saw = json.dumps(program(shuttle.move if shuttle else lambda: None), default=plain)
        except Exception:
            saw = json.dumps({"failure": traceback.format_exc()})
        report = {"name": name, "saw": json.loads(saw)}
        if shuttle:
            job = activation.installation.job
            report |= shuttle.report() | {"stayed": job.reason_to_stay}
            # So that the next program moves too.
            job.reason_to_stay, os.environ["CUDA_VISIBLE_DEVICES"] = None, visible
            gc.collect()
        print(json.dumps(report), flush=True)


gc.freeze()  # which makes each collection quick
main(*sys.argv[1:])

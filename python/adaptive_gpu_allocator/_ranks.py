"""What torchrun says of a job's ranks on this node."""

import os


def local_count(otherwise: int = 1) -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE") or otherwise)


def local_rank(otherwise: int) -> int:
    return int(os.environ.get("LOCAL_RANK") or otherwise)


def remedy(ranks: int) -> str:
    """For ranks that lack a GPU each."""
    flag = f"--gpus {ranks}" if ranks > 1 else "--hold"
    return f"start the job with: agarun {flag} torchrun --nproc-per-node {ranks} ..."

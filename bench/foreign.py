"""foreign.py GPU_USER: how soon status shows a process that has taken a GPU without a grant."""

import json
import subprocess
import sys
import time

ROUNDS = 8
TARGET_S = 2


def is_shown(pid: int) -> bool:
    status = json.loads(subprocess.check_output(["gpu_assigner", "status", "--json"]))
    return any(each["pid"] == pid for gpu in status["gpus"] for each in gpu["foreign"])


def time_one(gpu_user: str) -> float:
    with subprocess.Popen([gpu_user], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        began = time.monotonic()
        while not is_shown(process.pid) and time.monotonic() - began < 5 * TARGET_S:
            time.sleep(0.01)
        return time.monotonic() - began


def main() -> int:
    # Each but the first begins just after a survey, which is the worst moment.
    longest = max(time_one(sys.argv[1]) for _ in range(ROUNDS))
    print(f"a foreign process shows in status within {longest:.2f} s (target {TARGET_S} s)")
    return longest > TARGET_S


if __name__ == "__main__":
    sys.exit(main())

"""What the benchmark scripts share. Each prints one JSON line for every figure that it measures."""

import json
import os
import resource
import subprocess
import time
from pathlib import Path


def shared():
    """The folder of outside data and reference solutions."""
    if "JAXUOP_SHARED" not in os.environ:
        raise SystemExit("Set JAXUOP_SHARED to the folder that holds reference/, data/ and peers/.")
    return Path(os.environ["JAXUOP_SHARED"]).resolve()


def timed(call, repeats=1, clock=time.process_time):
    """The result of `call` and the least seconds that it took, by default on the CPU's clock."""
    seconds = []
    for _ in range(repeats):
        began = clock()
        result = call()
        seconds.append(clock() - began)
    return result, min(seconds)


def cold_and_warm(call, repeats=5):
    """The result of `call`, with the seconds of the first call and of the fastest later one."""
    _, cold = timed(call)
    result, warm = timed(call, repeats)
    return result, {"cold_s": cold, "warm_s": warm}


def measured(*command):
    """The JSON lines that a command prints, and its peak memory in MB."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{output}")
    return [
        json.loads(line) for line in output.splitlines() if line.startswith('{"')
    ], usage.ru_maxrss // 1024


def report(name, **figures):
    """Print one measurement, with the peak memory of the process so far."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(json.dumps({"name": name, **figures, "peak_mb": peak}, default=float), flush=True)

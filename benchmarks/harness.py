"""What the benchmark scripts share. Each prints one JSON line for every figure that it measures."""

import json
import os
import resource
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


def report(name, **figures):
    """Print one measurement, with the peak memory of the process so far."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(json.dumps({"name": name, **figures, "peak_mb": peak}, default=float), flush=True)

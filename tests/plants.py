"""Plants that several test files share. Simple kinetics keep the compilation short."""

import numpy as np
import pandas as pd

import jaxuop as uop

FEED = {"Q": 1000.0, "S": 200.0, "X": 0.0, "S_O": 0.0}
PIPES = """
    influent > first > second > settler > effluent
    second > recycle > first
    settler.underflow > back > first
    settler.underflow > wastage > waste
"""


def growth(**changes):
    """Monod growth on one substrate, which takes oxygen."""
    arguments = {
        "species": "S X S_O",
        "stoichiometry": {
            "growth": {"S": "-1 / Y", "X": 1, "S_O": "1 - 1 / Y"},
            "decay": {"X": -1, "S_O": -1},
        },
        "rates": {"growth": "mu * monod(S, K) * monod(S_O, 0.2) * X", "decay": "b * monod(S_O, 0.2) * X"},
        "parameters": {"mu": 3.0, "K": 60.0, "Y": 0.6, "b": 0.1},
        "composition": {"COD": {"S": 1, "X": 1, "S_O": -1}},
    }
    return uop.Reactions(**arguments | changes)


def small_plant(pipes=PIPES, **units):
    tanks = {"first": uop.Tank(growth(), 100, kla=30), "second": uop.Tank(growth(), 200, kla=120)}
    pumps = {"recycle": uop.Pump(500), "back": uop.Pump(800), "wastage": uop.Pump(20)}
    return uop.Plant({**tanks, "settler": uop.IdealSettler(0.002), **pumps, **units}, pipes)


def varying_feed(days=2):
    t = np.arange(48 * days + 1) / 48
    waves = {"Q": 1000 + 300 * np.sin(2 * np.pi * t), "S": 200 + 90 * np.sin(9 * t)}
    return pd.DataFrame(FEED | waves, t)

"""Tanks that several test files share. Few distinct models keep the compilation short."""

import numpy as np
import pandas as pd

import jaxuop as uop

# 1,000 m3 at 4,000 m3/d with 20 g/m3 coming in and k = 2 /d, empty at first.
LOAD = {"Q": 4000.0, "Y_in": 20.0}
EMPTY = {"Y": 0.0}
SEWAGE = {
    "S_I": 30.0, "S_S": 70.0, "X_I": 50.0, "X_S": 200.0, "X_BH": 28.0, "X_BA": 0.0, "X_P": 0.0,
    "S_O": 0.0, "S_NO": 0.0, "S_NH": 31.0, "S_ND": 7.0, "X_ND": 10.0, "S_ALK": 7.0,
}  # fmt: skip


def decay_tank(k=2.0):
    return uop.Tank(uop.Decay(k), volume=1000)


def filling(t, k=2.0):
    """The closed form of that tank."""
    return 80 / (4 + k) * (1 - np.exp(-(4 + k) * np.asarray(t)))


def samples(count=40, noise=0.0, seed=0):
    t = np.linspace(0, 1, count + 1)[1:]
    return pd.DataFrame({"Y": filling(t) + noise * np.random.default_rng(seed).normal(size=count)}, t)


def sludge_tank():
    return uop.Tank(uop.ASM1(), volume=1333, kla=84)


def influent(days=2.0):
    """Sewage with daily and shorter cycles, every 15 minutes."""
    t = np.arange(round(96 * days) + 1) / 96
    waves = {
        name: 1 + 0.3 * np.sin(2 * np.pi * t + i) + 0.15 * np.sin(17 * t + 2 * i)
        for i, name in enumerate([*SEWAGE, "Q"])
    }
    return pd.DataFrame({name: value * waves[name] for name, value in (SEWAGE | {"Q": 18000.0}).items()}, t)


class Source(uop.Kinetics):
    """Makes Y at the rate `linear Y + square Y^2`."""

    linear: float = 0.0
    square: float = 0.0
    species = ("Y",)

    def stoichiometry(self):
        return {"growth": {"Y": 1.0}}

    def rates(self, c):
        return {"growth": self.linear * c["Y"] + self.square * c["Y"] ** 2}

"""The IWA's Benchmark Simulation Model No. 1 (Alex et al. 2008, Lund report TEIE-7229)."""

from ..asm1 import ASM1
from ..tank import Tank
from .control import PI
from .flowsheet import Plant
from .settlers import Settler
from .units import Pump

_MINUTE = 1 / 1440

CONSTANT_INFLUENT = {
    **dict.fromkeys(ASM1.species, 0.0),
    **{"S_I": 30.0, "S_S": 69.5, "X_I": 51.2, "X_S": 202.32, "X_BH": 28.17},
    **{"S_NH": 31.56, "S_ND": 6.95, "X_ND": 10.59, "S_ALK": 7.0, "Q": 18446.0},
}
"""The load under which the benchmark's steady states are published."""


def bsm1(control: bool = False) -> Plant:
    """The benchmark plant: two anoxic tanks, three aerated ones and a ten-layer settler.

    Args:
        control: Whether to close the benchmark's two loops, without its sensor noise. `oxygen` then holds
            2 g/m3 in `tank5` by its air, and `nitrate` holds 1 g/m3 in `tank2` by the recycle.
    """
    kinetics = ASM1()
    sizes = [(1000, 0), (1000, 0), (1333, 240), (1333, 240), (1333, 84)]
    tanks = {f"tank{number}": Tank(kinetics, *size) for number, size in enumerate(sizes, 1)}
    pumps = {"recycle": Pump(55338), "sludge_return": Pump(18446), "wastage": Pump(385)}
    return Plant(
        {**tanks, "settler": Settler(area=1500, height=4), **pumps, **(_controllers() if control else {})},
        """
        influent > tank1 > tank2 > tank3 > tank4 > tank5 > settler > effluent
        tank5 > recycle > tank1
        settler.underflow > sludge_return > tank1
        settler.underflow > wastage > waste
        """,
    )


def _controllers() -> dict[str, PI]:
    # The benchmark gives response times: 3.89 times each of two lags, or 11.7724 times each of eight.
    oxygen = PI(
        "tank5.S_O",
        "tank5.kla",
        setpoint=2,
        gain=25,
        integral_time=0.002,
        high=360,
        tracking_time=0.001,
        sensor_lag=2 * _MINUTE / 3.89,
        sensor_stages=2,
        actuator_lag=2 * 4 * _MINUTE / 3.89,
        actuator_stages=2,
    )
    nitrate = PI(
        "tank2.S_NO",
        "recycle.flow",
        setpoint=1,
        gain=10000,
        integral_time=0.025,
        high=92230,
        tracking_time=0.015,
        sensor_lag=8 * 10 * _MINUTE / 11.7724,
        sensor_stages=8,
        actuator_lag=0.001,
    )
    return {"oxygen": oxygen, "nitrate": nitrate}

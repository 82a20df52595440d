"""Sorption laws: how fast the media of a bed take up what the water carries. All in SI units."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .bed_mesh import shells
from .parameters import Parametrised, Scalar, parameter

Solutes = Float[Array, " solutes"]
Loadings = Float[Array, "shells solutes"]

# The share of the feed below which a law is taken to be linear.
_TRACE = 1e-4


class Medium(NamedTuple):
    """What a law may need to know of the bed around it."""

    porosity: Scalar
    bulk_density: Scalar
    velocity: Scalar
    """Superficial."""
    feed: Solutes
    """The highest concentration of each solute that the bed meets."""

    @property
    def solids(self) -> Scalar:
        """The mass of media in each volume of water."""
        return self.bulk_density / self.porosity


class Sorption(Parametrised):
    """Subclass it with `uptake`; its numeric fields are its parameters.

    `C` (kg/m3) and `q` (kg/kg) hold a value for each of `solutes`, so a law may let them compete.
    """

    solutes: ClassVar[tuple[str, ...]] = ("C",)
    has_shells: ClassVar[bool] = False

    @abc.abstractmethod
    def uptake(self, C: Solutes, q: Solutes, medium: Medium) -> Solutes:
        """The rate at which the loading `q` rises. `C` is never negative."""

    def check(self) -> None:
        """Refuse a law that cannot serve in a bed as it stands."""

    def exchange(self, C: Solutes, q: Loadings, medium: Medium) -> Loadings:
        """The rate of change of each shell of a grain. A plain law has one shell."""
        # Not at zero itself, where a power law's derivative by its parameters is NaN.
        release = self.uptake(jnp.full_like(C, jnp.finfo(C.dtype).tiny ** 0.5), q[0], medium)
        gain = through_zero(lambda C: self.uptake(C, q[0], medium) - release, C, medium.feed)
        return (release + gain)[None]

    def capacity(self, C: Solutes, medium: Medium) -> Solutes:
        """Roughly the loading at which uptake stops. It is exact where uptake is linear in the loading."""
        clean, ones = jnp.zeros_like(C), jnp.ones_like(C)
        rate, slope = jax.jvp(lambda q: self.uptake(C, q, medium), (clean,), (ones,))
        return jnp.where(slope < 0, -rate / slope, 0.0)


class Isotherm(Sorption):
    """Subclass it with `equilibrium` and a field `k`, for a linear driving force: dq/dt = k (q* - q)."""

    rate_name: ClassVar[str] = "k"

    @abc.abstractmethod
    def equilibrium(self, C: Solutes) -> Solutes:
        """The loading q* in equilibrium with `C`."""

    def concentration(self, q: Solutes) -> Solutes:
        """The inverse of `equilibrium`, for one solute. A subclass may give it in closed form, for speed."""

        def halve(step: int, log: Solutes) -> Solutes:
            return log + 32 * 0.5**step * jnp.where(self.equilibrium(jnp.exp(log)) < q, 1.0, -1.0)

        log = jax.lax.stop_gradient(jax.lax.fori_loop(0, 28, halve, jnp.full_like(q, -20.0)))
        for _ in range(2):  # Each step of Newton's method makes one more derivative right.
            value, slope = jax.jvp(lambda log: self.equilibrium(jnp.exp(log)), (log,), (jnp.ones_like(q),))
            log = log - jnp.clip((value - q) / jnp.maximum(slope, 1e-12 * q), -1, 1)
        return jnp.exp(log)

    def uptake(self, C: Solutes, q: Solutes, medium: Medium) -> Solutes:
        return getattr(self, self.rate_name) * (self.equilibrium(C) - q)

    def check(self) -> None:
        if getattr(self, self.rate_name, None) is None:
            raise ValueError(
                f"{type(self).__name__} has no rate `{self.rate_name}`. Give one, in 1/s, or put the "
                "isotherm in Grains, where film and diffusion set the rate."
            )


class Linear(Isotherm):
    """q* = K C, approached at the rate `k`."""

    K: Scalar = parameter(unit="m3/kg")
    k: Scalar | None = parameter(None, "1/s")

    def equilibrium(self, C: Solutes) -> Solutes:
        return self.K * C

    def concentration(self, q: Solutes) -> Solutes:
        return q / self.K


class Freundlich(Isotherm):
    """q* = q_ref (C / C_ref)^exponent, approached at the rate `k`."""

    q_ref: Scalar = parameter(unit="kg/kg")
    C_ref: Scalar = parameter(unit="kg/m3", exclusive=True)
    exponent: Scalar = parameter(exclusive=True, typical=(0.3, 1.0))
    k: Scalar | None = parameter(None, "1/s")

    def equilibrium(self, C: Solutes) -> Solutes:
        present = C > 0
        ratio = jnp.where(present, C / self.C_ref, 1.0)
        return jnp.where(present, self.q_ref * jnp.exp(self.exponent * jnp.log(ratio)), 0.0)

    def concentration(self, q: Solutes) -> Solutes:
        return self.C_ref * jnp.exp(jnp.log(q / self.q_ref) / self.exponent)


class Langmuir(Isotherm):
    """Sorption on a limited number of sites: the water loses k_f (C (1 - q / q_max) - q / (K q_max))."""

    q_max: Scalar = parameter(unit="kg/kg", exclusive=True)
    K: Scalar = parameter(unit="m3/kg", exclusive=True)
    k_f: Scalar | None = parameter(None, "1/s")

    rate_name = "k_f"

    def uptake(self, C: Solutes, q: Solutes, medium: Medium) -> Solutes:
        assert self.k_f is not None
        taken = q / self.q_max
        return self.k_f / medium.solids * (C * (1 - taken) - taken / self.K)

    def equilibrium(self, C: Solutes) -> Solutes:
        return self.q_max * self.K * C / (1 + self.K * C)

    def concentration(self, q: Solutes) -> Solutes:
        return q / (self.K * jnp.maximum(self.q_max - q, 1e-9 * self.q_max))


class Grains(Sorption):
    """Spherical grains: transfer through the film of water around each, then diffusion along its surfaces.

    Attributes:
        isotherm: The equilibrium at a grain's surface. Its own rate is not used.
        diameter: Of a grain.
        D_s: The surface diffusivity.
        film_factor: Multiplies the film coefficient. Unlike that coefficient, it carries over to another
            grain size and velocity.
        k_film: A film coefficient, in place of Gnielinski's correlation.
        D_m: The solute's diffusivity in water, for the correlation.
        viscosity: The water's kinematic viscosity, for the correlation.
    """

    isotherm: Isotherm
    diameter: Scalar = parameter(unit="m", exclusive=True)
    D_s: Scalar = parameter(unit="m2/s", exclusive=True)
    film_factor: Scalar = parameter(1.0)
    k_film: Scalar | None = parameter(None, "m/s")
    D_m: Scalar = parameter(5e-10, "m2/s", exclusive=True)
    viscosity: Scalar = parameter(1e-6, "m2/s", exclusive=True)

    has_shells = True

    @property
    def solutes(self) -> tuple[str, ...]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.isotherm.solutes

    def check(self) -> None:
        if not isinstance(self.isotherm, Isotherm):
            raise ValueError(f"Grains need an isotherm, such as Linear(K), not {self.isotherm!r}.")
        if len(self.solutes) > 1 and type(self.isotherm).concentration is Isotherm.concentration:
            raise ValueError("In Grains, an isotherm of several solutes needs its inverse, `concentration`.")

    def film(self, medium: Medium) -> Scalar:
        """The film coefficient, in m/s."""
        if self.k_film is not None:
            return self.film_factor * self.k_film
        # The tiny addition keeps the slope finite when the flow stops.
        reynolds = self.diameter * medium.velocity / (medium.porosity * self.viscosity) + 1e-12
        single = 2 + 0.644 * reynolds**0.5 * (self.viscosity / self.D_m) ** (1 / 3)
        return self.film_factor * (1 + 1.5 * (1 - medium.porosity)) * single * self.D_m / self.diameter

    def uptake(self, C: Solutes, q: Solutes, medium: Medium) -> Solutes:
        """The rate at which the mean loading rises, when that of the surface is `q`."""
        surface = through_zero(self.isotherm.concentration, q, self.capacity(medium.feed, medium))
        area = 6 / self.diameter * (1 - medium.porosity) / medium.bulk_density
        return self.film(medium) * area * (C - surface)

    def exchange(self, C: Solutes, q: Loadings, medium: Medium) -> Loadings:
        shares, laplacian = shells(len(q))
        spread = sum(laplacian[:, shell, None] * q[shell][None] for shell in range(len(q)))
        entering = (np.eye(len(q))[-1] / shares)[:, None] * self.uptake(C, q[-1], medium)[None]
        return self.diffusion_rate * spread + entering

    def capacity(self, C: Solutes, medium: Medium) -> Solutes:
        return self.isotherm.equilibrium(C)

    @property
    def diffusion_rate(self) -> Scalar:
        """The inverse of the time that diffusion takes to cross a grain."""
        return self.D_s / (self.diameter / 2) ** 2


def through_zero(function: Callable[[Solutes], Solutes], value: Solutes, typical: Solutes) -> Solutes:
    """A function of positive values that is zero at zero, continued through zero as a straight line.

    A power law is infinitely steep there. Mirrored instead, it would send an implicit step from side to side
    as it does Newton's method, and the derivatives of a run would grow without limit.
    """
    size = typical * jnp.sqrt(jnp.maximum(value / typical, 0) ** 2 + _TRACE**2)
    return function(size) * (value / size)

"""The array programs of workloads.py, as a user of JAX writes them, on the same numbers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

Array = Any
Step = Callable[[int], torch.Tensor]


def from_torch(tensor: torch.Tensor) -> Array:
    return jnp.asarray(tensor.numpy())


def to_torch(array: Array) -> torch.Tensor:
    """Waits for it, and copies nothing."""
    return torch.from_numpy(np.asarray(array))


def compiled(function: Callable[..., Array], inputs: list[Array], *others: Array) -> Step:
    jitted = jax.jit(function)
    return lambda i: to_torch(jitted(inputs[i % len(inputs)], *others))


def black_scholes() -> Step:
    spot, strike, years = (from_torch(torch.rand(2_000_000).mul(50).add(5)) for _ in range(3))

    def price(spot: Array, strike: Array, years: Array) -> Array:
        rate, vol = 0.02, 0.3
        root = vol * jnp.sqrt(years)
        d1 = (jnp.log(spot / strike) + (rate + vol**2 / 2) * years) / root
        cdf1, cdf2 = (0.5 * (1 + jax.lax.erf(d / 2**0.5)) for d in (d1, d1 - root))
        return spot * cdf1 - strike * jnp.exp(-rate * years) * cdf2

    return compiled(price, [spot], strike, years)


def nbody() -> Step:
    mass = from_torch(torch.rand(2048))

    def acceleration(position: Array, mass: Array) -> Array:
        delta = position[None] - position[:, None]
        weight = mass * jax.lax.rsqrt(jnp.square(delta).sum(-1) + 0.01) ** 3
        return (delta * weight[..., None]).sum(1)

    return compiled(acceleration, [from_torch(torch.randn(2048, 3))], mass)


def heat_stencil() -> Step:
    def diffuse(u: Array) -> tuple[Array, Array]:
        for _ in range(8):
            around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
            u = u.at[1:-1, 1:-1].add(0.2 * (around - 4 * u[1:-1, 1:-1]))
        return u, jnp.square(u).mean()

    jitted, grid = jax.jit(diffuse, donate_argnums=0), from_torch(torch.rand(1024, 1024))

    def step(_: int) -> torch.Tensor:
        nonlocal grid
        grid, energy = jitted(grid)
        return to_torch(energy)

    return step


def kmeans() -> Step:
    points = from_torch(torch.randn(50_000, 16))

    def improve(centres: Array, points: Array) -> Array:
        nearest = jnp.square(points[:, None] - centres).sum(-1).argmin(1)
        sums = jnp.zeros_like(centres).at[nearest].add(points)
        counts = jnp.zeros(32).at[nearest].add(1)
        return sums / jnp.maximum(counts, 1)[:, None]

    return compiled(improve, [points[:32]], points)


def filter_rows() -> Step:
    """Compiled code has fixed sizes, so it computes every row and masks the mean."""

    def summarise(rows: Array) -> Array:
        scores = jax.nn.softmax(rows[:, 1:] * rows[:, :1], -1)
        return (scores * jnp.log(scores)).sum(1).mean(where=jax.nn.sigmoid(rows[:, 0]) > 0.6)

    return compiled(summarise, [from_torch(torch.randn(200_000, 17)) for _ in range(4)])


def max_pool3d() -> Step:
    def pool(x: Array) -> Array:
        padding = [(0, 0)] * 2 + [(1, 1)] * 3
        return jax.lax.reduce_window(
            x, -jnp.inf, jax.lax.max, (1, 1, 3, 3, 3), (1, 1, 2, 2, 2), padding
        )

    return compiled(pool, [from_torch(torch.randn(2, 16, 32, 96, 96))])

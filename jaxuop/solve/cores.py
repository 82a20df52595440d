"""How the CPU's cores are shared out."""

import functools
import importlib
import os
from contextlib import AbstractContextManager

import jax
import threadpoolctl


def available_cores() -> int:
    """How many threads can run compiled programs side by side. An accelerator takes them in turn."""
    if jax.default_backend() != "cpu":
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def serial_algebra() -> AbstractContextManager:
    """A context in which BLAS keeps to one thread.

    Our matrices are small, and its idle threads spin: on a busy machine that takes twenty times as long.
    """
    return _libraries().limit(limits=1, user_api="blas")


@functools.cache
def _libraries() -> threadpoolctl.ThreadpoolController:
    importlib.import_module("scipy.linalg")  # JAX calls the LAPACK that this loads.
    return threadpoolctl.ThreadpoolController()

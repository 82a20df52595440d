"""The JAX settings that importing jaxuop changes. A choice made in the environment always wins."""

import os

import jax
import platformdirs


def configure_jax() -> None:
    """Turn on float64 and the on-disk compilation cache."""
    if "JAX_ENABLE_X64" not in os.environ:
        jax.config.update("jax_enable_x64", True)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("jaxuop"))
        # Most programs here compile in less than JAX's threshold of one second.
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)

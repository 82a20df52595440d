"""How programs that spend their time on whole layers of units are compiled."""

from collections.abc import Callable

import jax


def wide_program(function: Callable) -> Callable:
    """`jit` with a static first argument. A CPU uses its widest vectors, and LLVM's quick optimisations.

    As a `solve.compiled.program` such code would compile sooner still, but run up to three times as long.
    """
    options = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
    on_cpu, elsewhere = (jax.jit(function, static_argnums=0, compiler_options=o) for o in (options, None))
    return lambda *arguments: (on_cpu if jax.default_backend() == "cpu" else elsewhere)(*arguments)

import ast
import importlib.util

import pytest

from tests.processes import ROOT, run_python

LAYERS = ["data", "physics", "solve", "infer", "learn"]


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_imports_run_one_way(layer):
    later = {f"jaxuop.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :]}
    for path in (ROOT / "jaxuop" / layer).rglob("*.py"):
        package = ".".join(path.relative_to(ROOT).parts[:-1])
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                assert ".".join(module.split(".")[:2]) not in later, f"{path} imports {module}"


def test_importing_loads_nothing_that_only_some_users_need():
    loaded = run_python("import sys, jaxuop; print(*sys.modules)")
    assert not {"flax", "matplotlib", "pint", "sklearn", "optax", "diffrax", "jaxuop.learn"} & set(loaded)


def test_a_second_script_compiles_nothing_even_for_a_longer_record(tmp_path):
    script = """
import jax.monitoring, jaxuop as uop
from tests.tanks import *
jax.monitoring.register_event_listener(lambda event, **_: print(event.split("/")[-1]))
record = samples({count}, 0.1)
fit = uop.fit(decay_tank(1), LOAD, record.loc[:0.5], ["k"], EMPTY, starts=3)
fit.track(LOAD, record.loc[0.5:], 0.05)
uop.ensemble(decay_tank(), LOAD, {{"k": np.arange({count} // 10)}}, EMPTY, record.index)
"""
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert "cache_misses" in run_python(script.format(count=60), **cache)
    events = run_python(script.format(count=3000), **cache)
    assert "cache_hits" in events and "cache_misses" not in events

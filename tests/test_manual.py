"""The examples of the README and the docs, and the notebooks, run as written."""

import json
import re
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell

import jaxuop as uop

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for number, block in enumerate(BLOCK.findall(page.read_text()), 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), names)
    assert "NOT CONVERGED" not in capsys.readouterr().out


def test_the_api_reference_has_every_public_name():
    listed = re.findall(r"^::: .*\.(\w+)$", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
    assert {*uop.__all__, *uop.learn._EXPORTS} - set(listed) == {"examples"}


@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_a_notebook_runs(notebook, tmp_path, monkeypatch, capsys):
    """In IPython within this process, which has compiled most of the models already."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance()
    try:
        for cell in json.loads(notebook.read_text())["cells"]:
            if cell["cell_type"] == "code":
                assert not cell["outputs"], "Notebooks are stored without their outputs."
                shell.run_cell("".join(cell["source"])).raise_error()
    finally:
        shell.reset()
        shell.restore_sys_module_state()
        InteractiveShell.clear_instance()
    assert "NOT CONVERGED" not in capsys.readouterr().out

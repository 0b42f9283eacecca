import pytest

from tests.helpers import run_examples


@pytest.mark.parametrize(
    "page", ["README.md", "docs/tables.md", "docs/kernel.md", "docs/forecasting.md"]
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page)["model"].fitted_

"""What differs beside old releases. `scripts/stack_check.py` runs the real ones."""

import importlib.metadata

import pytest
import torch
import transformers
from packaging.requirements import Requirement

from tunewatch.core import support
from tunewatch.core.stack import SUPPORTING, TRACKED
from tunewatch.workloads.models import random_model


def test_installing_asks_for_no_version_of_the_measured_stack():
    declared = [*map(Requirement, importlib.metadata.requires("tunewatch"))]
    measured = [each for each in declared if each.name in (*TRACKED, *SUPPORTING)]
    assert sorted(str(each) for each in measured if not each.marker) == ["numpy", "torch"]
    of_stack = [each for each in measured if "stack" in str(each.marker)]
    assert {each.name for each in of_stack} == {*TRACKED} - {"torch"}
    assert not any(each.specifier for each in of_stack)


@pytest.mark.parametrize(
    ("version", "option"),
    [("4.46.3", "torch_dtype"), ("4.55.4", "torch_dtype"), ("5.0.0rc1", "dtype")],
)
def test_the_dtype_is_named_as_that_transformers_names_it(monkeypatch, version, option):
    models = transformers.AutoModelForCausalLM
    monkeypatch.setattr("transformers.__version__", version)
    monkeypatch.setattr(models, "from_config", lambda _, **options: options)
    assert random_model(None, torch.bfloat16, "cpu") == {option: torch.bfloat16}


@pytest.mark.parametrize(
    ("version", "is_old"),
    [("2.3.1+cu121", True), ("2.4.0a0+git1", False), ("2.13.0", False), (None, False)],
)
def test_a_torch_from_before_the_oldest_is_named(monkeypatch, version, is_old):
    monkeypatch.setattr(support, "installed_version", lambda _: version)
    assert (f"torch {version}" in (support.torch_too_old() or "")) == is_old

"""Model files of earlier releases open whole, and predict what they did."""

import importlib
import re
import zipfile

import jax
import numpy as np
import polars as pl
import pytest

import torquefit
from tests.compatibility.record import FOLDER, predictions
from torquefit.identify.families import FAMILIES
from torquefit.numerics.stored import STORED_CLASSES
from torquefit.storage.model_file import model_modules

NAMES = sorted(path.stem for path in FOLDER.glob("*.tqf"))


@pytest.mark.parametrize("name", NAMES)
def test_a_released_file_predicts_the_same(name):
    then, now = pl.read_csv(FOLDER / f"{name}.csv"), predictions(name)
    np.testing.assert_allclose(now[then.columns].to_numpy(), then.to_numpy(), 1e-6, 1e-6)


def test_the_files_cover_every_family_and_every_stored_class():
    assert {torquefit.load(FOLDER / f"{name}.tqf").family for name in NAMES} >= set(FAMILIES)
    tags = set()
    for name in NAMES:
        with zipfile.ZipFile(FOLDER / f"{name}.tqf") as archive:
            tags |= set(re.findall(r'"type": "(\w+)"', archive.read("model.json").decode()))
    for module in model_modules():
        importlib.import_module(module)
    assert set(STORED_CLASSES) - tags == set()


@pytest.mark.parametrize("name", NAMES)
def test_a_released_file_is_saved_again_without_loss(name, tmp_path):
    old = torquefit.load(FOLDER / f"{name}.tqf")
    torquefit.save(old, tmp_path / "model.tqf")
    new = torquefit.load(tmp_path / "model.tqf")
    assert (new.family, new.setup, new.about) == (old.family, old.setup, old.about)
    for a, b in zip(*(jax.tree.leaves(each.model) for each in (new, old)), strict=True):
        np.testing.assert_array_equal(a, b)

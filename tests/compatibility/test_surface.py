"""A program or file written against a release keeps working."""

from pathlib import Path

import torquefit
from tests.compatibility import surface
from torquefit import parts


def test_nothing_that_was_released_is_gone():
    assert sorted(surface.recorded() - surface.present()) == []


def test_whatever_is_new_has_been_recorded():
    new = sorted(surface.present() - surface.recorded())
    assert new == [], "if these are meant to stay, run python -m tests.compatibility.surface"


def test_every_public_name_is_in_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    assert [name for name in (*torquefit.__all__, *parts.__all__) if f"`{name}" not in page] == []

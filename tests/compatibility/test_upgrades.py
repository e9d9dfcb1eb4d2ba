"""Objects of earlier format versions are rewritten by tag as they are read."""

import dataclasses
import json
import zipfile

import pytest

import torquefit
from torquefit.numerics.stored import STORED_CLASSES
from torquefit.storage import model_file, upgrades


@dataclasses.dataclass(frozen=True)
class Gear:
    ratio: float
    inner: object = None
    play: float = 0.0


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """Version 1 had a `wheel` with `teeth`, and version 2 a `gear` with an `inverse` ratio."""
    upgrades._versions_with_steps()
    monkeypatch.setattr(upgrades, "_STEPS", {})
    monkeypatch.setattr(upgrades, "_versions_with_steps", lambda: [1, 2])
    monkeypatch.setattr(model_file, "FORMAT_VERSION", 3)
    monkeypatch.setattr(model_file, "_try_out", lambda _: None)
    monkeypatch.setitem(STORED_CLASSES, "gear", Gear)

    @upgrades.upgrade("wheel", version=1)
    def renamed(fields):
        assert fields["inner"] is None or isinstance(fields["inner"], Gear)
        return "gear", {"inverse": 10 / fields["teeth"], "inner": fields["inner"]}

    @upgrades.upgrade("gear", version=2)
    def inverted(fields):
        return "gear", {"ratio": 1 / fields.pop("inverse"), **fields}

    def open_file(version, tag, **fields):
        document = {"format": "torquefit", "version": version, "family": "test", "about": {}}
        document |= {"model": {"type": tag, "fields": fields}, "conditioning": None, "setup": {}}
        with zipfile.ZipFile(tmp_path / "model.tqf", "w") as archive:
            archive.writestr("model.json", json.dumps(document))
        return torquefit.load(tmp_path / "model.tqf").model

    return open_file


def test_steps_run_in_order_from_the_files_version_and_parts_first(opened):
    inner = {"type": "wheel", "fields": {"teeth": 20, "inner": None}}
    assert opened(1, "wheel", teeth=40, inner=inner) == Gear(4.0, Gear(2.0))
    assert opened(2, "gear", inverse=0.125) == Gear(8.0)
    assert opened(3, "gear", ratio=5.0, play=0.1) == Gear(5.0, None, 0.1)


def test_nothing_is_dropped_or_made_up(opened):
    with pytest.raises(torquefit.InputError, match="has colour"):
        opened(2, "gear", inverse=0.5, colour="red")
    with pytest.raises(torquefit.InputError, match="lacks ratio"):
        opened(3, "gear")
    with pytest.raises(torquefit.InputError, match="Upgrade torquefit"):
        opened(4, "gear", ratio=5.0)

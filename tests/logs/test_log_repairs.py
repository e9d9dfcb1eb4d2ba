"""Faults that the reader repairs, and look-alikes that it must leave."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.logs.arm_log import kinds, read

TIME = np.arange(2000) * 0.004
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=(2000, 2))
SHAKE = RNG.uniform(-0.0012, 0.0012, 2000)


def log(stamps=TIME, at=TIME):
    q = np.c_[1 + 0.5 * np.sin(at), np.cos(2 * at)] + 1e-6 * NOISE[: len(at)]
    return {"time": stamps.copy(), "q": q, "tau": 30 + 5 * q + 0.2 * NOISE[: len(at)]}


@given(
    row=st.integers(0, 1999),
    channel=st.sampled_from(["q", "tau"]),
    value=st.sampled_from([0.0, 1e226, -np.inf, 900.0, np.nan]),
)
def test_one_bad_cell_is_masked_and_named_and_nothing_else_changes(row, channel, value):
    data = log()
    data[channel][row, 0] = value
    recording = read(data)
    data[channel][row, 0] = np.nan
    np.testing.assert_array_equal(recording.channels[channel], data[channel])
    assert kinds(recording) == [("missing-value" if np.isnan(value) else "spike", "shoulder")]
    assert recording.findings[0].evidence.endswith(f"row {row + 1}")


def test_steps_reversals_and_encoder_flicker_are_no_spikes():
    data = log()
    data["tau"][:, 0] = 40 * np.sign(np.sin(3 * TIME + 0.1))
    data["q"][:, 1] = 1e-3 * (RNG.random(2000) < 0.01)
    assert not read(data).findings


def test_repairs_can_be_switched_off():
    data = log()
    data["tau"][700:703] = 0
    assert np.isnan(read(data).tau[700:703]).all()
    assert (read(data, {"repair": False}).tau[700:703] == 0).all()


def test_wrapped_angles_are_unwrapped_but_degrees_are_not():
    data = log()
    clean = data["q"].copy()
    data["q"] %= 2 * np.pi
    recording = read(data)
    np.testing.assert_allclose(recording.q, clean, atol=1e-12)
    assert kinds(recording) == [("wrapped", "elbow")]
    assert not read({"time": TIME[::15], "q": np.degrees(clean[::15])}, need=("q",)).findings


def test_jitter_is_removed_but_uneven_sampling_is_kept():
    jittery, uneven = read(log(TIME + SHAKE)), read(log(TIME + SHAKE, TIME + SHAKE))
    assert (kinds(jittery), kinds(uneven)) == ([("jitter",)], [("uneven-sampling",)])
    np.testing.assert_allclose(jittery.time, TIME, atol=1e-4)
    np.testing.assert_array_equal(jittery.stamps, TIME + SHAKE)
    np.testing.assert_array_equal(uneven.time, TIME + SHAKE)
    np.testing.assert_array_equal(read(log(TIME + SHAKE), {"clock": "logged"}).time, TIME + SHAKE)


def test_a_steady_clock_counts_the_samples_that_were_lost():
    kept = np.delete(np.arange(2000), [300, 900, 901, *range(1400, 1450)])
    recording = read(log((TIME + SHAKE / 2)[kept], TIME[kept]))
    assert kinds(recording) == [("gap",), ("jitter",)]
    np.testing.assert_allclose(recording.time, TIME[kept], atol=1e-4)


def test_a_clock_coarser_than_the_samples_loses_no_row():
    recording = read(log(np.floor(TIME * 100 + 1e-9) / 100))
    assert np.isfinite(recording.q).all()
    np.testing.assert_allclose(np.diff(recording.time), 0.004, rtol=1e-3)


@given(row=st.integers(0, 1999), stamp=st.sampled_from([-5.0, 1e226, 1e9, np.nan, "repeat"]))
def test_one_bad_stamp_masks_its_row_only(row, stamp):
    data, row = log(), max(row, int(stamp in ("repeat", -5.0)))
    data["time"][row] = TIME[row - 1] if stamp == "repeat" else stamp
    recording = read(data)
    np.testing.assert_allclose(recording.time, TIME, atol=1e-9)
    assert np.flatnonzero(np.isnan(recording.q[:, 0])).tolist() == [row]
    assert kinds(recording) == [("time-repeated" if stamp == "repeat" else "time-backward",)]


@pytest.mark.parametrize("order", [np.arange(2000)[::-1], np.r_[:500, 503, 500:503, 504:2000]])
def test_rows_out_of_order_are_sorted(order):
    recording = read({name: values[order] for name, values in log().items()})
    np.testing.assert_array_equal(recording.q, log()["q"])


def test_a_clock_that_starts_again_begins_a_new_run():
    recording = read(log(TIME % 4))
    np.testing.assert_array_equal(recording.q, log()["q"])
    steps = np.diff(recording.time)
    assert np.flatnonzero(~np.isclose(steps, 0.004)).tolist() == [999]
    assert steps[999] > 1

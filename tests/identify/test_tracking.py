from dataclasses import replace

import numpy as np
import pytest

from tests.warming import friction_error, record, warming_arm
from torquefit.monitoring.tracking import NO_BETTER, STILL, UPDATED, WORSE, RealController, Tracker


def tracker_of(arm, closed=False):
    stored = arm.stored
    loop = RealController(stored.about["closed_loop"]["controller"], lambda m, _: 0 * m.q)
    return Tracker(stored.model, stored.conditioning, stored.setup, loop if closed else None)


def changed(recording, **channels):
    return replace(recording, channels={**recording.channels, **channels})


@pytest.mark.parametrize("signals", [("q", "tau"), ("ref", "tau"), ("ref", "q")])
def test_friction_that_falls_by_30_percent_is_followed_within_5(signals):
    arm = warming_arm(drift_time=150.0)
    tracker = tracker_of(arm, closed="ref" in signals)
    for _ in range(15):
        batch = record(arm, 10)
        tracker.update(replace(batch, channels={name: batch.channels[name] for name in signals}))
        assert friction_error(tracker.model, arm.friction_share(arm.time)) < 0.05
    assert friction_error(arm.stored.model, arm.friction_share(arm.time)) > 0.4


@pytest.fixture(scope="module")
def settled():
    arm = warming_arm(drift_time=60.0)
    tracker = tracker_of(arm)
    assert tracker.update(record(arm, 10)).status == (UPDATED, UPDATED)
    return tracker, record(arm, 10), tracker.values, tracker.level


@pytest.fixture
def running(settled):
    tracker, batch, values, level = settled
    tracker.values, tracker.level = values, level
    return tracker, batch, values


@pytest.mark.parametrize(
    ("spoil", "status"),
    [
        (lambda b: changed(b, q=b.q * 1e-4), STILL),
        (lambda b: changed(b, q=0.1 * b.time[:, None] * np.ones(2)), STILL),
        (lambda b: b.rows(slice(5)), STILL),
        (lambda b: changed(b, tau=b.tau * np.nan), STILL),
        (lambda b: changed(b, tau=b.tau * 0), WORSE),
        (lambda b: changed(b, tau=b.tau[::-1]), WORSE),
        (lambda b: changed(b, tau=b.tau + [20, 0] * (np.abs(b.time - 14) < 0.4)[:, None]), WORSE),
    ],
    ids=["at rest", "one way", "short", "empty", "dead sensor", "nonsense", "collision"],
)
def test_a_bad_batch_changes_nothing(running, spoil, status):
    tracker, batch, values = running
    assert tracker.update(spoil(batch)).status == (status, status)
    np.testing.assert_array_equal(tracker.values, values)
    assert tracker.update(batch).status == (UPDATED, UPDATED)


def test_a_refit_that_predicts_worse_on_held_out_rows_is_dropped(running):
    """Only the rows that are fitted carry an extra offset."""
    tracker, batch, values = running
    held = np.arange(len(batch)) * 24 // len(batch) % 4 == 1
    assert tracker.update(changed(batch, tau=batch.tau + [1.2, 0] * ~held[:, None])).status == (
        NO_BETTER,
        UPDATED,
    )
    moved = tracker.values != values
    assert set(tracker.parameters.index[moved]) == {1}


def test_a_ripple_is_kept_and_not_taken_for_friction():
    arm = warming_arm(drift=0.0)
    batch, stored = record(arm, 10), arm.stored
    model = replace(stored.model, ripple=np.array([[0, 3.0, 0, 0], [0, 3.0, 0, 0]]))
    tracker = Tracker(model, stored.conditioning, stored.setup)
    assert (
        WORSE not in tracker.update(changed(batch, tau=batch.tau + 3 * np.cos(2 * batch.q))).status
    )
    assert friction_error(tracker.model, 1.0) < 0.03
    np.testing.assert_array_equal(tracker.model.ripple, model.ripple)


def test_a_stronger_tie_moves_less():
    arm = warming_arm(drift_time=1.0)
    batch, stored, errors = record(arm, 10), arm.stored, []
    for tie in (40.0, 4e5):
        setup = stored.setup.model_copy(
            update={"live": stored.setup.live.model_copy(update={"tie": tie})}
        )
        tracker = Tracker(stored.model, stored.conditioning, setup)
        tracker.update(batch)
        errors.append(friction_error(tracker.model, 0.7))
    assert errors[0] < 0.05 < 0.3 < errors[1]

"""The product takes MuJoCo 3.5, but the plugin and some elements of MJCF came later."""

import pytest

from torquefit.exports.stand import mujoco_release

needs_mujoco_4 = pytest.mark.skipif(mujoco_release() < 4, reason="needs MuJoCo 4")

"""Descriptions with a model's values as they are, where `export` would fit them to the format."""

from torquefit.exports.description import write_description
from torquefit.exports.identified import identified_robot
from torquefit.exports.omissions import omissions


def write_urdf(model, robot, path):
    """Returns what URDF cannot hold of the values, a line each."""
    write_description(identified_robot(model, robot, "urdf"), path, "urdf")
    return omissions(model, robot, "urdf")


def write_mjcf(model, robot, path):
    """The same for MJCF."""
    write_description(identified_robot(model, robot, "mjcf"), path, "mjcf", tree=model.tree)
    return omissions(model, robot, "mjcf")

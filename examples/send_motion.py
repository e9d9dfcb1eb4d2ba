"""Sends a motion from `excite` to a joint_trajectory_controller of ROS 2."""

import rclpy
import yaml
from control_msgs.action import FollowJointTrajectory
from rclpy.action import ActionClient
from rosidl_runtime_py.set_message import set_message_fields

rclpy.init()
node, goal = rclpy.create_node("excite"), FollowJointTrajectory.Goal()
with open("motion.slow.yaml") as file:
    set_message_fields(goal.trajectory, yaml.safe_load(file))
action = "/joint_trajectory_controller/follow_joint_trajectory"  # Use your controller's name.
client = ActionClient(node, FollowJointTrajectory, action)
client.wait_for_server()
sent = client.send_goal_async(goal)
rclpy.spin_until_future_complete(node, sent)
assert sent.result().accepted
rclpy.spin_until_future_complete(node, sent.result().get_result_async())

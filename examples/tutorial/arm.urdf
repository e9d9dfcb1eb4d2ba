<?xml version="1.0"?>
<!-- An invented three-joint arm, as a CAD program would describe it: no tool, rotors or friction. -->
<robot name="tutorial_arm">
  <link name="base"/>
  <link name="column">
    <inertial>
      <origin xyz="0 0 0.225"/>
      <mass value="12.4"/>
      <inertia ixx="0.229" iyy="0.229" izz="0.0397" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.225"/>
      <geometry><cylinder radius="0.08" length="0.45"/></geometry>
    </collision>
  </link>
  <link name="upper_arm">
    <inertial>
      <origin xyz="0 0 0.275"/>
      <mass value="7.8"/>
      <inertia ixx="0.203" iyy="0.203" izz="0.0118" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.275"/>
      <geometry><cylinder radius="0.055" length="0.55"/></geometry>
    </collision>
  </link>
  <link name="forearm">
    <inertial>
      <origin xyz="0.25 0 0"/>
      <mass value="4.3"/>
      <inertia ixx="0.00344" iyy="0.0913" izz="0.0913" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0.25 0 0" rpy="0 1.5708 0"/>
      <geometry><cylinder radius="0.04" length="0.5"/></geometry>
    </collision>
  </link>
  <link name="flange"/>
  <joint name="waist" type="revolute">
    <parent link="base"/>
    <child link="column"/>
    <origin xyz="0 0 0.1"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.8" upper="2.8" effort="200" velocity="2"/>
  </joint>
  <joint name="shoulder" type="revolute">
    <parent link="column"/>
    <child link="upper_arm"/>
    <origin xyz="0 0 0.45"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.4" upper="1.4" effort="300" velocity="2"/>
  </joint>
  <joint name="elbow" type="revolute">
    <parent link="upper_arm"/>
    <child link="forearm"/>
    <origin xyz="0 0 0.55"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2.4" upper="1.0" effort="150" velocity="2.5"/>
  </joint>
  <joint name="mount" type="fixed">
    <parent link="forearm"/>
    <child link="flange"/>
    <origin xyz="0.5 0 0"/>
  </joint>
</robot>

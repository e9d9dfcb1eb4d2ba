<?xml version="1.0"?>
<!-- A planar arm with two links of 1 m in the x-z plane. Each rotor is a body of its own on a
     mimic joint, so the second one also turns with the first link, which couples the joints. -->
<robot name="geared_arm">
  <link name="base"/>
  <link name="link1">
    <inertial>
      <origin xyz="0.5 0 0"/><mass value="50"/>
      <inertia ixx="0.5" ixy="0" ixz="0" iyy="10" iyz="0" izz="10"/>
    </inertial>
  </link>
  <link name="link2">
    <inertial>
      <origin xyz="0.45 0 0"/><mass value="30"/>
      <inertia ixx="0.3" ixy="0" ixz="0" iyy="6" iyz="0" izz="6"/>
    </inertial>
  </link>
  <link name="rotor1">
    <inertial>
      <mass value="5"/><inertia ixx="0.008" ixy="0" ixz="0" iyy="0.01" iyz="0" izz="0.008"/>
    </inertial>
  </link>
  <link name="rotor2">
    <inertial>
      <mass value="4"/><inertia ixx="0.006" ixy="0" ixz="0" iyy="0.008" iyz="0" izz="0.006"/>
    </inertial>
  </link>
  <link name="tip"/>

  <joint name="q1" type="continuous">
    <parent link="base"/><child link="link1"/><axis xyz="0 -1 0"/>
  </joint>
  <joint name="q2" type="continuous">
    <parent link="link1"/><child link="link2"/><origin xyz="1 0 0"/><axis xyz="0 -1 0"/>
  </joint>
  <joint name="motor1" type="continuous">
    <parent link="base"/><child link="rotor1"/><axis xyz="0 -1 0"/>
    <mimic joint="q1" multiplier="50"/>
  </joint>
  <joint name="motor2" type="continuous">
    <parent link="link1"/><child link="rotor2"/><origin xyz="1 0 0"/><axis xyz="0 -1 0"/>
    <mimic joint="q2" multiplier="40"/>
  </joint>
  <joint name="mount" type="fixed">
    <parent link="link2"/><child link="tip"/><origin xyz="1 0 0"/>
  </joint>
</robot>

<?xml version="1.0"?>
<!-- The arm of Olaru, Olaru and Paune's network, their equation (3). They give no lengths;
     350 mm for the column and for each link reproduces both of their cases. -->
<robot name="three_joint_arm">
  <link name="base"/>
  <link name="column"/>
  <link name="upper_arm"/>
  <link name="forearm"/>
  <link name="tool"/>
  <joint name="waist" type="continuous">
    <parent link="base"/>
    <child link="column"/>
    <axis xyz="0 0 1"/>
  </joint>
  <joint name="shoulder" type="continuous">
    <parent link="column"/>
    <child link="upper_arm"/>
    <origin xyz="0 0 0.35"/>
    <axis xyz="0 1 0"/>
  </joint>
  <joint name="elbow" type="continuous">
    <parent link="upper_arm"/>
    <child link="forearm"/>
    <origin xyz="0 0 0.35"/>
    <axis xyz="0 1 0"/>
  </joint>
  <joint name="mount" type="fixed">
    <parent link="forearm"/>
    <child link="tool"/>
    <origin xyz="0 0 0.35"/>
  </joint>
</robot>

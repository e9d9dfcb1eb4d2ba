<!-- A small servo arm as it comes from CAD: the gain, damping and armature are guesses. -->
<mujoco model="desk">
  <compiler angle="radian"/>
  <option timestep="0.002" integrator="implicitfast"/>
  <default>
    <joint damping="0.1" armature="0.005"/>
    <geom type="capsule" size="0.012" contype="0" conaffinity="0"/>
    <position kp="30"/>
  </default>
  <worldbody>
    <body name="turret" pos="0 0 0.25">
      <joint name="pan" axis="0 0 1" range="-1.8 1.8"/>
      <geom fromto="0 0 0 0 0 0.05" mass="0.1"/>
      <body name="upper" pos="0.02 0 0.05">
        <joint name="lift" axis="0 1 0" range="-1.4 0.6"/>
        <geom fromto="0 0 0 0.13 0 0" mass="0.12"/>
        <body name="fore" pos="0.13 0 0">
          <joint name="elbow" axis="0 1 0" range="-1.5 1.5"/>
          <geom fromto="0 0 0 0.15 0 0" mass="0.16"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="pan" joint="pan"/>
    <position name="lift" joint="lift"/>
    <position name="elbow" joint="elbow"/>
  </actuator>
</mujoco>

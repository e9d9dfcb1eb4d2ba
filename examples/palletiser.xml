<mujoco model="palletiser">
  <compiler angle="radian" />
  <option timestep="0.0005" />
  <default>
    <geom type="capsule" size="0.02" contype="0" conaffinity="0" />
    <joint axis="0 1 0" damping="2" />
    <equality solref="0.002 1" solimp="0.9999 0.9999 0.001" />
    <default class="drive">
      <joint armature="6" damping="30" frictionloss="20" />
    </default>
  </default>
  <worldbody>
    <body name="turret" pos="0 0 0.5">
      <joint name="j1" class="drive" axis="0 0 1" range="-2.5 2.5" />
      <geom fromto="0 0 -0.3 0 0 0" mass="40" />
      <body name="lower">
        <joint name="j2" class="drive" range="-0.6 0.9" />
        <geom fromto="0 0 0 0 0 0.9" mass="25" />
        <body name="upper" pos="0 0 0.9">
          <joint name="elbow" />
          <geom fromto="-0.3 0 0 1 0 0" mass="18" />
          <geom type="sphere" pos="1 0 0" mass="20" />
          <site name="tool" pos="1 0 0" />
        </body>
      </body>
      <body name="crank">
        <joint name="j3" class="drive" range="-0.5 0.7" />
        <geom fromto="0 0 0 -0.3 0 0" mass="12" />
        <body name="rod" pos="-0.3 0 0">
          <joint name="pin" />
          <geom fromto="0 0 0 0 0 0.9" mass="5" />
        </body>
      </body>
    </body>
  </worldbody>
  <equality>
    <connect body1="rod" body2="upper" anchor="0 0 0.9" />
  </equality>
  <actuator>
    <motor joint="j1" />
    <motor joint="j2" />
    <motor joint="j3" />
  </actuator>
</mujoco>

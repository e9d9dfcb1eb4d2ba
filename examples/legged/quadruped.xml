<mujoco model="quadruped">
  <compiler angle="radian" />
  <option timestep="0.001" integrator="implicitfast" />
  <default>
    <joint axis="0 1 0" armature="0.005" damping="0.02" frictionloss="0.1" />
    <geom type="capsule" size="0.02" contype="0" conaffinity="0" />
  </default>
  <worldbody>
    <geom type="plane" size="5 5 0.1" conaffinity="1" />
    <body name="trunk" pos="0 0 0.315">
      <freejoint />
      <geom type="box" size="0.22 0.08 0.04" mass="6" />
      <site name="imu" pos="0.08 -0.03 0.04" />
      <body name="fl_hip" pos="0.2 0.06 0">
        <joint name="fl_roll" axis="1 0 0" />
        <geom fromto="0 0 0 0 0.06 0" mass="0.6" />
        <body name="fl_thigh" pos="0 0.06 0">
          <joint name="fl_pitch" />
          <geom fromto="0 0 0 0 0 -0.2" mass="0.8" />
          <body name="fl_shank" pos="0 0 -0.2">
            <joint name="fl_knee" />
            <geom fromto="0 0 0 0 0 -0.2" mass="0.2" />
            <geom type="sphere" pos="0 0 -0.2" mass="0.04" contype="1" />
            <site name="fl" pos="0 0 -0.2" />
          </body>
        </body>
      </body>
      <body name="fr_hip" pos="0.2 -0.06 0">
        <joint name="fr_roll" axis="1 0 0" />
        <geom fromto="0 0 0 0 -0.06 0" mass="0.6" />
        <body name="fr_thigh" pos="0 -0.06 0">
          <joint name="fr_pitch" />
          <geom fromto="0 0 0 0 0 -0.2" mass="0.8" />
          <body name="fr_shank" pos="0 0 -0.2">
            <joint name="fr_knee" />
            <geom fromto="0 0 0 0 0 -0.2" mass="0.2" />
            <geom type="sphere" pos="0 0 -0.2" mass="0.04" contype="1" />
            <site name="fr" pos="0 0 -0.2" />
          </body>
        </body>
      </body>
      <body name="rl_hip" pos="-0.2 0.06 0">
        <joint name="rl_roll" axis="1 0 0" />
        <geom fromto="0 0 0 0 0.06 0" mass="0.6" />
        <body name="rl_thigh" pos="0 0.06 0">
          <joint name="rl_pitch" />
          <geom fromto="0 0 0 0 0 -0.2" mass="0.8" />
          <body name="rl_shank" pos="0 0 -0.2">
            <joint name="rl_knee" />
            <geom fromto="0 0 0 0 0 -0.2" mass="0.2" />
            <geom type="sphere" pos="0 0 -0.2" mass="0.04" contype="1" />
            <site name="rl" pos="0 0 -0.2" />
          </body>
        </body>
      </body>
      <body name="rr_hip" pos="-0.2 -0.06 0">
        <joint name="rr_roll" axis="1 0 0" />
        <geom fromto="0 0 0 0 -0.06 0" mass="0.6" />
        <body name="rr_thigh" pos="0 -0.06 0">
          <joint name="rr_pitch" />
          <geom fromto="0 0 0 0 0 -0.2" mass="0.8" />
          <body name="rr_shank" pos="0 0 -0.2">
            <joint name="rr_knee" />
            <geom fromto="0 0 0 0 0 -0.2" mass="0.2" />
            <geom type="sphere" pos="0 0 -0.2" mass="0.04" contype="1" />
            <site name="rr" pos="0 0 -0.2" />
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <sensor>
    <gyro site="imu" />
    <accelerometer site="imu" />
  </sensor>
</mujoco>

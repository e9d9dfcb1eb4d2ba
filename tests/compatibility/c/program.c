/* A user's program, written against the headers of version 0.1.0. Never edit it: add another.
 * program.txt is what it printed with that version's packages. */
#include <stdio.h>

#include "drive.h"
#include "lagged.h"
#include "plant.h"
#include "torquefit.h"

#define SHOW(x) show(#x, (x)[0], (x)[sizeof(x) / sizeof *(x) - 1])
#define PRINT(x) printf(#x "; %.9g\n", (double)(x))

static void show(const char *name, double first, double last)
{
    printf("%s; %.9g %.9g\n", name, first, last);
}

static const torquefit_real q[TORQUEFIT_JOINTS] = {0.3, -0.7}, qd[] = {0.5, -0.2}, qdd[] = {1, 2};

static void arm(void)
{
    torquefit_state s = {0};
    const double centre[] = {0.1, 0, 0.05}, tensor[] = {0.02, 0, 0.03, 0, 0, 0.04};
    double tau[2], mass[4], payload[10];
    printf("%s %s;\n", torquefit_joint_names[0], torquefit_joint_names[1]);
    PRINT(torquefit_gravity(&s, q, tau) == TORQUEFIT_NOT_READY);
    PRINT(TORQUEFIT_OK + 10 * TORQUEFIT_NOT_FINITE + 100 * TORQUEFIT_NOT_READY);
    torquefit_init(&s);
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < 3; i++) PRINT(torquefit_torque(&s, q, qd, qdd, i ? 0.004 : 0, tau));
        SHOW(tau);
        PRINT(torquefit_gravity(&s, q, tau)), SHOW(tau);
        PRINT(torquefit_mass_matrix(&s, q, mass)), SHOW(mass);
        PRINT(torquefit_payload_from(&s, 2.0, centre, tensor, payload)), SHOW(payload);
        PRINT(torquefit_set_payload(&s, payload));
        torquefit_reset(&s);
    }
}

static void systems(void)
{
    plant_state s;
    lagged_state l;
    float u[PLANT_INPUTS] = {0.4f}, seen[PLANT_OUTPUTS] = {0.1f}, y[1], spread[1];
    lagged_real v[LAGGED_INPUTS] = {0.4}, known[LAGGED_OUTPUTS] = {0.1}, z[1], scatter[1];
    printf("%s %s;\n", plant_input_names[0], plant_output_names[0]);
    plant_init(&s), lagged_init(&l);
    for (int i = 0; i < 2; i++) {
        PRINT(plant_observe(&s, u, PLANT_SAMPLE_TIME, seen, y, spread)), SHOW(y);
        PRINT(plant_step(&s, u, PLANT_SAMPLE_TIME, y, spread)), SHOW(y), SHOW(spread);
        PRINT(lagged_observe(&l, v, known, z, scatter)), SHOW(z);
        PRINT(lagged_step(&l, v, z, scatter)), SHOW(z);
    }
}

static void drive(void)
{
    drive_state s;
    const drive_real zero[DRIVE_JOINTS] = {0}, at[] = {0.29, -0.5}, gain[] = {15, 25};
    double tau[2], position[2], speed[2];
    int faults[2];
    PRINT(DRIVE_POSITION_CYCLE), PRINT(DRIVE_VELOCITY_CYCLE), PRINT(DRIVE_VELOCITY_STEPS);
    PRINT(DRIVE_FAULT_NOT_FINITE), PRINT(DRIVE_FAULT_POSITION), PRINT(DRIVE_FAULT_SPEED);
    PRINT(DRIVE_FAULT_TORQUE), PRINT(DRIVE_FAULT_TORQUE_RATE), PRINT(DRIVE_FAULT_ENCODERS);
    PRINT(DRIVE_FAULT_MODELS), PRINT(DRIVE_FAULT_ENCODER_JUMP);
    PRINT(DRIVE_FAULT_REFERENCE_JUMP), PRINT(DRIVE_FAULT_FOLLOWING);
    drive_init(&s);
    for (int cycle = 0; cycle < 2; cycle++) {
        PRINT(drive_feedforward(&s, q, qd, qdd, zero, zero, tau, position, speed));
        SHOW(tau), SHOW(position), SHOW(speed);
        PRINT(drive_position(&s, at, at, qd, speed)), SHOW(speed);
        for (int i = 0; i < DRIVE_VELOCITY_STEPS; i++) drive_velocity(&s, qd, tau);
        SHOW(tau);
        PRINT(drive_monitor(&s, at, at, qd, faults)), SHOW(faults);
        PRINT(drive_set_position_gain(&s, gain) + drive_set_velocity_gain(&s, gain));
        PRINT(drive_set_integral_rate(&s, gain));
    }
}

int main(void)
{
    arm();
    systems();
    drive();
    return 0;
}

// Stands in for the controller manager: the robot holds its pose, and is pushed after a second.
#include <cstdio>
#include <map>

#include "feedforward_controller.hpp"

int main()
{
    using Result = FeedforwardController::Result;
    double position[TORQUEFIT_JOINTS] = {}, velocity[TORQUEFIT_JOINTS] = {};
    double effort[TORQUEFIT_JOINTS] = {}, command[TORQUEFIT_JOINTS] = {};
    std::map<std::string, double *> states, commands;
    for (int j = 0; j < TORQUEFIT_JOINTS; j++) {
        const std::string joint = torquefit_joint_names[j];
        states[joint + "/position"] = position + j;
        states[joint + "/velocity"] = velocity + j;
        states[joint + "/effort"] = effort + j;
        commands[joint + "/effort"] = command + j;
    }

    // As in ros2_control, the interfaces are claimed between configuring and activating.
    FeedforwardController controller;
    if (controller.on_configure(400, 30) != Result::ok) return 1;
    for (const std::string &name : controller.state_interface_configuration())
        controller.state_interfaces_.push_back({name, states.at(name)});
    for (const std::string &name : controller.command_interface_configuration())
        controller.command_interfaces_.push_back({name, commands.at(name)});
    if (controller.on_activate() != Result::ok) return 1;
    std::printf("%s model of %s, version %s\n", TORQUEFIT_MODEL_FAMILY, TORQUEFIT_MODEL_NAME,
                TORQUEFIT_MODEL_VERSION);
    for (int cycle = 0; cycle < 2000 && !controller.touched(); cycle++) {
        if (controller.update(0.001) != Result::ok) return 1;
        if (cycle == 0) controller.on_activate();  // The drives are on now, and hold the weight.
        for (int j = 0; j < TORQUEFIT_JOINTS; j++) effort[j] = command[j];
        if (cycle >= 1000) effort[0] += 50;
        if (controller.touched()) std::printf("touched in cycle %d\n", cycle);
    }
    std::printf("first joint's command %.6f\n", command[0]);
    return controller.on_deactivate() != Result::ok;
}

// A torque controller on an exported model, in the shape of a ros2_control controller.
//
// It needs no ROS to compile. In a ROS 2 package, derive it from
// controller_interface::ControllerInterface: the three handlers and `update` then keep their bodies,
// the pointers become the loaned interfaces, and `period` is rclcpp::Duration::seconds().
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "torquefit.hpp"

class FeedforwardController {
public:
    enum class Result { ok, error };

    struct Reference {
        torquefit::Joints q, qd, qdd;
    };

    // One joint's state interfaces and its effort command.
    struct Interfaces {
        std::string joint;
        const double *position, *velocity, *effort;
        double *command;
    };

    // Outside the real-time loop. Joints are matched by name, as their order may differ.
    Result on_configure(const std::vector<Interfaces> &available, double kp, double kd)
    {
        kp_ = kp;
        kd_ = kd;
        joints_.clear();
        for (const char *name : torquefit_joint_names)
            for (const Interfaces &each : available)
                if (each.joint == name) joints_.push_back(each);
        return joints_.size() == TORQUEFIT_JOINTS ? Result::ok : Result::error;
    }

    // Start from where the robot stands, and forget the friction of an earlier run.
    Result on_activate()
    {
        model_.reset();
        reference = Reference{};
        for (std::size_t j = 0; j < joints_.size(); j++) reference.q[j] = *joints_[j].position;
        touched_ = started_ = false;
        return Result::ok;
    }

    Result on_deactivate() { return Result::ok; }

    // Once in each control cycle. It allocates nothing, locks nothing and throws nothing.
    Result update(double period)
    {
        const double dt = started_ ? period : 0.0;
        started_ = true;
        torquefit::Joints q, qd, measured, tau, contact, level;
        for (std::size_t j = 0; j < q.size(); j++) {
            q[j] = *joints_[j].position;
            qd[j] = *joints_[j].velocity;
            measured[j] = *joints_[j].effort;
        }
        int alarm = 0;
        if (model_.detect(q, qd, measured, dt, contact, level, alarm) != torquefit::Status::ok ||
            model_.torque(reference.q, reference.qd, reference.qdd, dt, tau) != torquefit::Status::ok)
            return Result::error;  // The controller manager then deactivates the controller.
        touched_ = touched_ || alarm;
        for (std::size_t j = 0; j < q.size(); j++)
            *joints_[j].command =
                tau[j] + kp_ * (reference.q[j] - q[j]) + kd_ * (reference.qd[j] - qd[j]);
        return Result::ok;
    }

    // Whether something has touched the robot since activation. This is no safety function.
    bool touched() const { return touched_; }

    // In ROS, a subscriber hands this over through a realtime_tools buffer.
    Reference reference{};

private:
    torquefit::Model model_;
    std::vector<Interfaces> joints_;
    double kp_ = 0, kd_ = 0;
    bool started_ = false, touched_ = false;
};

// A torque controller on an exported model, in the shape of a ros2_control controller.
//
// It needs no ROS to compile. In a ROS 2 package, derive it from
// controller_interface::ControllerInterface. The handlers and `update` keep their bodies, the
// `*_interface_configuration` methods return their names as INDIVIDUAL, and `period` is
// rclcpp::Duration::seconds(). The base class has the two vectors of loaned interfaces, which are
// read and written with get_optional() and set_value().
#pragma once

#include <array>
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

    // Stands in for a loaned interface, such as "elbow/position".
    struct Interface {
        std::string name;
        double *value;
    };

    // Outside the real-time loop. No interface has been claimed yet.
    Result on_configure(double kp, double kd)
    {
        kp_ = kp;
        kd_ = kd;
        return Result::ok;
    }

    // What the controller manager is to claim before it activates the controller.
    std::vector<std::string> state_interface_configuration() const
    {
        return names({"position", "velocity", "effort"});
    }
    std::vector<std::string> command_interface_configuration() const { return names({"effort"}); }

    // The interfaces are loaned from here until `on_deactivate`. They are matched by name.
    Result on_activate()
    {
        if (!bind(state_interfaces_, "position", position_) ||
            !bind(state_interfaces_, "velocity", velocity_) ||
            !bind(state_interfaces_, "effort", effort_) ||
            !bind(command_interfaces_, "effort", command_))
            return Result::error;
        // Start from where the robot stands, and forget the friction of an earlier run.
        model_.reset();
        reference = Reference{};
        for (std::size_t j = 0; j < position_.size(); j++) reference.q[j] = *position_[j];
        touched_ = started_ = false;
        return Result::ok;
    }

    Result on_deactivate()
    {
        position_ = velocity_ = effort_ = command_ = Bound{};
        return Result::ok;
    }

    // Once in each control cycle. It allocates nothing, locks nothing and throws nothing.
    Result update(double period)
    {
        const double dt = started_ ? period : 0.0;
        started_ = true;
        torquefit::Joints q, qd, measured, tau, contact, level;
        for (std::size_t j = 0; j < q.size(); j++) {
            q[j] = *position_[j];
            qd[j] = *velocity_[j];
            measured[j] = *effort_[j];
        }
        int alarm = 0;
        if (model_.detect(q, qd, measured, dt, contact, level, alarm) != torquefit::Status::ok ||
            model_.torque(reference.q, reference.qd, reference.qdd, dt, tau) != torquefit::Status::ok)
            return Result::error;  // The controller manager then deactivates the controller.
        touched_ = touched_ || alarm;
        for (std::size_t j = 0; j < q.size(); j++)
            *command_[j] =
                tau[j] + kp_ * (reference.q[j] - q[j]) + kd_ * (reference.qd[j] - qd[j]);
        return Result::ok;
    }

    // Whether something has touched the robot since activation. This is no safety function.
    bool touched() const { return touched_; }

    // In ROS, a subscriber hands this over through a realtime_tools buffer.
    Reference reference{};

    // The controller manager fills these just before `on_activate`.
    std::vector<Interface> state_interfaces_, command_interfaces_;

private:
    using Bound = std::array<double *, TORQUEFIT_JOINTS>;

    static std::vector<std::string> names(const std::vector<std::string> &kinds)
    {
        std::vector<std::string> all;
        for (const char *joint : torquefit_joint_names)
            for (const std::string &kind : kinds) all.push_back(joint + ("/" + kind));
        return all;
    }

    static bool bind(const std::vector<Interface> &loaned, const std::string &kind, Bound &bound)
    {
        const std::vector<std::string> wanted = names({kind});
        bound = Bound{};
        for (std::size_t j = 0; j < bound.size(); j++) {
            for (const Interface &each : loaned)
                if (each.name == wanted[j]) bound[j] = each.value;
            if (!bound[j]) return false;
        }
        return true;
    }

    torquefit::Model model_;
    Bound position_{}, velocity_{}, effort_{}, command_{};
    double kp_ = 0, kd_ = 0;
    bool started_ = false, touched_ = false;
};

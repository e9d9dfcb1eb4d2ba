"""The exported hybrid model against ONNX Runtime on the same network. Needs onnx, onnxruntime."""

import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.common import best_seconds, print_table
from benchmarks.unmodelled import UnmodelledRobot
from torquefit.exports.c_check import self_test
from torquefit.exports.c_functions import CArray, CFunction
from torquefit.exports.c_model import write_c
from torquefit.exports.c_package import write_package
from torquefit.identify.hybrid.families import fit_hybrid
from torquefit.identify.prepare import prepare
from torquefit.models.hybrid.network import Features
from torquefit.numerics.network import LEAK
from torquefit.numerics.precision import float64
from torquefit.robot.load import load_robot

CALLS = 2000


def onnx_network(network):
    """A `JointNetwork` with one output as nodes and weights: own (n, 1, F), shared (1, S) in."""
    nodes, weights = [], []

    def node(kind, *inputs, **attributes):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                value = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
                weights.append(numpy_helper.from_array(value, f"w{len(weights)}"))
            names.append(value if isinstance(value, str) else weights[-1].name)
        nodes.append(helper.make_node(kind, names, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def perceptron(mlp, value):
        for layer, (weight, bias) in enumerate(zip(mlp.weights, mlp.biases, strict=True)):
            value = node("LeakyRelu", value, alpha=LEAK) if layer else value
            value = node("Add", node("MatMul", value, weight.swapaxes(-1, -2)), bias[..., None, :])
        return value

    linear = node("MatMul", "shared", network.linear.T)
    across = node("Add", perceptron(network.shared, "shared"), linear)
    across = node("Reshape", across, np.array([-1, 1, 1]))
    node("Add", perceptron(network.own, node("Concat", "own", across, axis=2)), across)
    return nodes, weights


def onnx_call(nodes, weights, inputs):
    """The graph's output, and its seconds per call on one thread with bound buffers."""
    declared = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, value.shape)
        for name, value in inputs.items()
    ]
    output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "network", declared, [output], weights)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    result, binding = session.run(None, inputs)[0], session.io_binding()
    for name, value in inputs.items():
        binding.bind_cpu_input(name, value)
    binding.bind_ortvalue_output(output.name, onnxruntime.OrtValue.ortvalue_from_numpy(result))

    def work():
        for _ in range(CALLS):
            session.run_with_iobinding(binding)

    return result, best_seconds(work, clock=time.process_time) / CALLS


def c_seconds(write, name):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))
        return self_test(folder)[name]


@float64
def main():
    robot, setup = load_robot("kr300", None)
    plant = UnmodelledRobot(robot, setup, [350, 400, 300, 110, 100, 90])
    problem = prepare(robot, setup, [plant.log(seed, np.arange(0, 40, 0.05)) for seed in range(3)])
    model = fit_hybrid(problem, iterations=300, fallback=False).model
    network, scaling, rng = (
        model.correction.network,
        model.correction.scaling,
        np.random.default_rng(0),
    )
    own, shared = (rng.normal(size=(50, *x.shape)) for x in (scaling.own_mean, scaling.shared_mean))

    inputs = {"own": own[0, :, None].astype(np.float32), "shared": shared[:1].astype(np.float32)}
    result, peer = onnx_call(*onnx_network(network), inputs)
    expected = network(Features(own[0], shared[0]))
    np.testing.assert_allclose(result[:, 0], expected, rtol=1e-3, atol=1e-4)
    _, empty = onnx_call([helper.make_node("Identity", ["shared"], ["same"])], [], inputs)

    alone = CFunction(
        "network",
        "The network alone.",
        lambda _, own, shared: {"out": network(Features(own, shared))},
        {"own": CArray("features", own), "shared": CArray("features", shared)},
        {"out": "outputs"},
    )
    package = {"prefix": "bench", "title": "Benchmark"}
    seconds = {
        "C, float64: the whole hybrid step": c_seconds(lambda to: write_c(model, to), "torque"),
        "C, float64: the network alone": c_seconds(
            lambda to: write_package(to, [alone], **package), "network"
        ),
        "ONNX Runtime, float32: the network alone": peer,
        "The same, less a call of an empty graph": peer - empty,
    }
    print(f"{sum(leaf.size for leaf in jax.tree.leaves(network))} weights\n")
    print_table(["Code", "µs per call"], [[name, 1e6 * value] for name, value in seconds.items()])


if __name__ == "__main__":
    main()

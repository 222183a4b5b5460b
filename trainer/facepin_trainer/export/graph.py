"""Writes an ONNX graph as Python expressions, with branches and loops."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from facepin.errors import ModelError

OPSET, _IR_VERSION = 17, 8
_SMALL_BYTES = 256
FLOAT, UINT8 = TensorProto.FLOAT, TensorProto.UINT8
INT32, INT64 = TensorProto.INT32, TensorProto.INT64


def _operator(kind: str) -> Callable[["Tensor", "Operand"], "Tensor"]:
    return lambda left, right: left.graph.node(kind, left, right)[0]


@dataclass(frozen=True)
class Tensor:
    """A value that the graph will compute. It must be an operator's left operand."""

    graph: "Graph"
    name: str

    __add__, __sub__ = _operator("Add"), _operator("Sub")
    __mul__, __truediv__ = _operator("Mul"), _operator("Div")
    __matmul__ = _operator("MatMul")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")

    def __getitem__(self, rows: "Operand") -> "Tensor":
        return self.graph.Gather(self, rows)

    def columns(self, start: int, stop: int) -> "Tensor":
        return self.graph.Slice(self, [start], [stop], [-1])

    def reshape(self, *shape: int) -> "Tensor":
        return self.graph.Reshape(self, np.array(shape, np.int64))

    def to(self, element_type: int) -> "Tensor":
        return self.graph.Cast(self, to=element_type)

    def all(self) -> "Tensor":
        return self.graph.ReduceMin(self.to(FLOAT), keepdims=0) > 0.0


Operand = Tensor | ArrayLike
Body = Callable[..., Sequence[Tensor]]
Port = tuple[int, Sequence[int | str]]
"""An input's or output's element type and shape."""
IMAGE: Port = UINT8, ["height", "width"]


@dataclass
class _Scope:
    """The graph, or a branch or loop within it."""

    nodes: list[NodeProto] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)
    known: dict[tuple[object, ...], Tensor] = field(default_factory=dict)


class Graph:
    """Each ONNX operator is a method: `graph.Gemm(a, b, transA=1)`.

    An operand that is no Tensor becomes a constant: float32 if it is real, int64 if it is made of
    Python's integers. A large constant is stored once, however many branches use it.
    """

    def __init__(self) -> None:
        self._scopes = [_Scope()]
        self._inputs: list[onnx.ValueInfoProto] = []
        self._names = (f"t{number}" for number in count())

    def __getattr__(self, kind: str) -> Callable[..., Tensor]:
        return lambda *operands, **attributes: self.node(kind, *operands, **attributes)[0]

    def node(
        self, kind: str, *operands: Operand | None, outputs: int = 1, **attributes: Any
    ) -> list[Tensor]:
        """All the results of one operator. None leaves an optional operand out."""
        inputs = ["" if operand is None else self.tensor(operand).name for operand in operands]
        names = [next(self._names) for _ in range(outputs)]
        self._scopes[-1].nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return [Tensor(self, name) for name in names]

    def tensor(self, operand: Operand) -> Tensor:
        if isinstance(operand, Tensor):
            return operand
        array = np.asarray(operand)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        key = array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
        root, scope = self._scopes[0], self._scopes[-1]
        home = root if array.nbytes > _SMALL_BYTES else scope
        if key not in home.known:
            home.known[key] = Tensor(self, next(self._names))
            home.constants.append(numpy_helper.from_array(array, home.known[key].name))
        if key not in scope.known:
            # onnxruntime only pre-packs weights that belong to the subgraph that uses them. It
            # folds this Reshape into such a local copy on loading, so the file still holds one.
            scope.known[key] = root.known[key].reshape(*array.shape)
        return scope.known[key]

    def input(self, name: str, port: Port) -> Tensor:
        self._inputs.append(helper.make_tensor_value_info(name, *port))
        return Tensor(self, name)

    def branch(self, condition: Tensor, then: Body, otherwise: Body) -> list[Tensor]:
        """The results of one of two functions. The other costs nothing."""
        first, second = self._subgraph(then), self._subgraph(otherwise)
        return self.node(
            "If", condition, outputs=len(first.output), then_branch=first, else_branch=second
        )

    def map(self, body: Body, *stacks: Tensor, rows: Sequence[Sequence[int]] = ()) -> list[Tensor]:
        """The results of `body` for each row of `stacks`, stacked.

        If the stacks may be empty, the results must be float, and `rows` gives their shapes.
        """

        def turn(index: Tensor, goes_on: Tensor) -> list[Tensor]:
            return [goes_on, *body(*(stack[index] for stack in stacks))]

        results = self._loop(turn, self.Shape(stacks[0])[0], True)
        subgraph = self._scopes[-1].nodes[-1].attribute[0].g
        for output, shape in zip(subgraph.output[1:], rows, strict=False):
            output.type.CopyFrom(helper.make_tensor_type_proto(FLOAT, shape))
        return results

    def repeat(self, body: Body, condition: Operand, *state: Tensor) -> list[Tensor]:
        """A while loop. `body` maps the state to the next condition, then the next state."""
        return self._loop(lambda _index, _goes_on, *now: body(*now), None, condition, *state)

    def call(self, network: bytes, argument: Tensor) -> Tensor:
        """The answer of a model with one input and one output, whose nodes are copied in."""
        model = onnx.load_model_from_string(network)
        versions = {entry.version for entry in model.opset_import if not entry.domain}
        if versions != {OPSET} or any(node.domain for node in model.graph.node):
            raise ModelError(f"a network is not made of the standard operators of opset {OPSET}")
        known: dict[str, Operand | None] = {"": None, model.graph.input[0].name: argument}
        known |= {array.name: numpy_helper.to_array(array) for array in model.graph.initializer}
        for node in model.graph.node:
            operands = (known[name] for name in node.input)
            results = self.node(node.op_type, *operands, outputs=len(node.output))
            self._scopes[-1].nodes[-1].attribute.extend(node.attribute)
            known |= zip(node.output, results, strict=True)
        answer = known[model.graph.output[0].name]
        assert isinstance(answer, Tensor)
        return answer

    def finish(self, name: str, outputs: Mapping[str, tuple[Tensor, Port]]) -> ModelProto:
        for output, (tensor, _) in outputs.items():
            self._scopes[-1].nodes.append(helper.make_node("Identity", [tensor.name], [output]))
        ports = [helper.make_tensor_value_info(key, *port) for key, (_, port) in outputs.items()]
        (root,) = self._scopes
        graph = helper.make_graph(root.nodes, name, self._inputs, ports, root.constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def _loop(
        self, body: Body, turns: Tensor | None, condition: Operand, *state: Tensor
    ) -> list[Tensor]:
        inputs = [
            helper.make_tensor_value_info(next(self._names), kind, [])
            for kind in (INT64, TensorProto.BOOL)
        ]
        inputs += [helper.make_empty_tensor_value_info(next(self._names)) for _ in state]
        subgraph = self._subgraph(partial(body, *(Tensor(self, port.name) for port in inputs)))
        subgraph.input.extend(inputs)
        outputs = len(subgraph.output) - 1
        return self.node("Loop", turns, condition, *state, outputs=outputs, body=subgraph)

    def _subgraph(self, body: Body) -> GraphProto:
        self._scopes.append(_Scope())
        # A subgraph may give back only what its own nodes have made.
        results = [self.Identity(result) for result in body()]
        scope = self._scopes.pop()
        outputs = [helper.make_empty_tensor_value_info(result.name) for result in results]
        return helper.make_graph(scope.nodes, next(self._names), [], outputs, scope.constants)

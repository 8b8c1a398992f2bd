"""Read a jaxpr into a graph. Small arrays become NumPy arrays of scalar nodes."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, Primitive

from jaxest.engine.staging import arrays, functions
from jaxest.engine.staging.graph import PARAMETER, CannotStage, Graph, Node
from jaxest.engine.traced import settings_of
from jaxest.numerics.special import reflected_log_gamma

_LARGEST_ARRAY = 2_048

# Marks the average over a dataset's rows in a function of one row. Only a graph can evaluate it.
dataset_mean = Primitive("dataset_mean")
dataset_mean.def_abstract_eval(lambda x: x)

_SAME = ("copy", "copy_p", "real", "optimization_barrier")
ELEMENTWISE = (  # noqa: SIM905
    "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc erf_inv expm1 exp2 cbrt rsqrt "
    "bessel_i0e bessel_i1e igamma igammac igamma_grad_a regularized_incomplete_beta zeta floor ceil round sign rem"
).split()
_FOLDS: dict[str, Callable[[float], float]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "sign": np.sign,
    "sin": math.sin,
    "cos": math.cos,
}


@dataclass(frozen=True)
class Call:
    """A jaxpr equation that the graph keeps whole. Calls are equal when they compute the same function."""

    identity: Hashable
    equation: Any = field(compare=False)

    def __call__(self, *arguments: Any) -> list[Any]:
        primitive = self.equation.primitive
        outputs = primitive.bind(*arguments, **primitive.get_bind_params(self.equation.params))
        return outputs if primitive.multiple_results else [outputs]

    @property
    def inputs(self) -> list[Any]:
        return [atom.aval for atom in self.equation.invars]


class Reader:
    """Reads jaxprs into one graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        g, partial = graph, functools.partial
        self._scalar_rules: dict[str, Callable[..., Node]] = {
            "add": g.add,
            "add_any": g.add,
            "sub": g.subtract,
            "mul": g.multiply,
            "div": self._divide,
            "neg": g.negate,
            "square": lambda x: g.power(x, 2),
            "logistic": g.logistic,
            "gt": partial(g.compare, "gt"),
            "ge": partial(g.compare, "ge"),
            "eq": partial(g.compare, "eq"),
            "lt": lambda a, b: g.compare("gt", b, a),
            "le": lambda a, b: g.compare("ge", b, a),
            "ne": lambda a, b: g.logical_not(g.compare("eq", a, b)),
            "is_finite": lambda x: g.compare("gt", g.constant(math.inf), functions.absolute(g, x)),
            "max": partial(functions.maximum, g),
            "min": partial(functions.maximum, g, op="min"),
            "clamp": lambda low, x, high: functions.maximum(g, functions.maximum(g, x, low), high, "min"),
            "abs": partial(functions.absolute, g),
            "exp": partial(functions.exp, g),
            "log": partial(functions.log, g),
            "log1p": partial(functions.log1p, g),
            "sqrt": partial(functions.sqrt, g),
            "pow": partial(functions.power, g),
            "lgamma": partial(self.log_gamma, 0),
            "digamma": partial(self.log_gamma, 1),
            "stop_gradient": lambda x: g.node("frozen", (x,)) if x.varies & PARAMETER else x,
            "dataset_mean": g.mean,
        }
        self._logical_rules: dict[str, Callable[..., Node]] = {
            "and": g.logical_and,
            "or": g.logical_or,
            "not": g.logical_not,
        }
        # JAX's own functions, whose branches would hide that they are products.
        self._named_rules: dict[str, Callable[..., Node]] = {
            "xlogy": lambda x, y: functions.times_log(g, x, functions.log(g, y)),
            "xlog1py": lambda x, y: functions.times_log(g, x, functions.log1p(g, y)),
            "logit": lambda p: (
                p.args[0] if p.op == "logistic" else g.subtract(functions.log(g, p), functions.log1p(g, g.negate(p)))
            ),
        }

    def read(self, jaxpr: Any, constants: Sequence[Any], arguments: Sequence[Any]) -> list[np.ndarray]:
        """Return the jaxpr's outputs, given its arguments as arrays of nodes."""
        values = dict(zip(jaxpr.invars, map(arrays.of_nodes, arguments), strict=True))
        constants_by_variable = dict(zip(jaxpr.constvars, constants, strict=True))

        def value_of(atom: Any) -> np.ndarray:
            if isinstance(atom, Literal):
                return self._constants(atom.val)
            return values[atom] if atom in values else self._constants(constants_by_variable[atom])

        for equation in _live_equations(jaxpr):
            if any(variable.aval.size > _LARGEST_ARRAY for variable in equation.outvars):
                raise CannotStage
            outputs = self._read_equation(equation, [value_of(atom) for atom in equation.invars])
            values.update(zip(equation.outvars, map(arrays.of_nodes, outputs), strict=True))
        return [value_of(atom) for atom in jaxpr.outvars]

    def log_gamma(self, order: int, x: Node) -> Node:
        """Return a derivative of log |Γ|, computed by series that vectorise."""
        closed = _traced_log_gamma(order)
        value = self.read(closed.jaxpr, closed.consts, [x])[0].item()
        return self.graph.node("log_gamma", (value, x), order) if x.varies & PARAMETER else value

    def _constants(self, value: Any) -> np.ndarray:
        if np.size(value) > _LARGEST_ARRAY or not _is_real(jax.dtypes.result_type(value)):
            raise CannotStage
        return arrays.each(self.graph.constant, np.asarray(value).astype(object))

    def _read_equation(self, equation: Any, inputs: list[np.ndarray]) -> Sequence[Any]:
        g, name, settings = self.graph, equation.primitive.name, equation.params
        if name in ("jit", "closed_call", "remat2", "checkpoint"):
            inner = settings.get("jaxpr") or settings["call_jaxpr"]
            return self.read(getattr(inner, "jaxpr", inner), getattr(inner, "consts", ()), inputs)
        if name == "cond" and inputs[0].item().is_constant:
            branch = settings["branches"][int(inputs[0].item().setting)]
            return self.read(branch.jaxpr, branch.consts, inputs[1:])
        if name == "custom_jvp_call":
            return self._read_custom(equation, inputs)
        if name in _SAME:
            return inputs
        if not all(_is_real(variable.aval.dtype) for variable in equation.outvars):
            raise CannotStage
        if (outputs := arrays.rearranged(g, name, settings, inputs)) is not None:
            return outputs
        if rule := self._scalar_rule(equation, inputs):
            return [arrays.each(rule, *inputs)]
        if name in ("gather", "dynamic_slice") and any(node.varies & PARAMETER for node in inputs[0].flat):
            return [self._look_up(equation, *inputs)]
        return self._read_whole(equation, inputs)

    def _scalar_rule(self, equation: Any, inputs: list[np.ndarray]) -> Callable[..., Node] | None:
        g, name = self.graph, equation.primitive.name
        kind = equation.invars[0].aval.dtype.kind if inputs else None
        if name == "convert_element_type":
            return self._conversion(kind, np.dtype(equation.params["new_dtype"]).kind)
        if name == "select_n" and kind == "b":
            if equation.outvars[0].aval.dtype.kind == "b":
                return lambda c, no, yes: g.logical_or(g.logical_and(c, yes), g.logical_and(g.logical_not(c), no))
            return lambda condition, no, yes: g.select(condition, yes, no)
        if kind == "b":
            return self._logical_rules.get(name)
        if name == "integer_pow":
            return lambda x: g.power(x, equation.params["y"])
        if name == "polygamma" and all(order.equals(1) for order in inputs[0].flat):
            return lambda _, x: self.log_gamma(2, x)
        if kind != "f" and name in ("div", "rem"):
            return None
        if name in (*ELEMENTWISE, "polygamma"):
            call = Call((equation.primitive, settings_of(equation)), equation)
            is_folded = lambda x: name in _FOLDS and x.is_constant and math.isfinite(x.setting)
            return lambda *x: (
                g.constant(_FOLDS[name](x[0].setting)) if is_folded(x[0]) else g.node("elementwise", x, call)
            )
        return self._scalar_rules.get(name)

    def _conversion(self, source: str | None, target: str) -> Callable[[Node], Node]:
        g = self.graph
        if source == "b" and target != "b":
            return lambda x: g.select(x, g.one, g.zero)
        if source != "b" and target == "b":
            return lambda x: g.logical_not(g.compare("eq", x, g.zero))
        if source == "f" and target != "f":
            return lambda x: g.constant(np.trunc(x.setting)) if x.is_constant else g.node("truncate", (x,))
        return lambda x: x

    def _divide(self, a: Node, b: Node) -> Node:
        # Among data, a true division keeps comparisons and floors exact.
        is_data = not (a.varies | b.varies) & PARAMETER and not b.is_constant and a is not self.graph.zero
        return (
            self.graph.node("div", (a, b), is_positive=a.is_positive and b.is_positive)
            if is_data
            else self.graph.divide(a, b)
        )

    def _read_custom(self, equation: Any, inputs: list[np.ndarray]) -> Sequence[Any]:
        """A function with its own derivative rule: its body gives the value, and can be hoisted like any other."""
        inner = equation.params["call_jaxpr"]
        info = inner.jaxpr.debug_info
        name = info.func_name if "jax/_src/" in info.func_src_info.replace("\\", "/") else None
        if name in self._named_rules:
            return [arrays.each(self._named_rules[name], *inputs)]
        if name == "logaddexp" and any(all(node.equals(0) for node in array.flat) for array in inputs):
            return [arrays.each(lambda a, b: functions.softplus(self.graph, self.graph.add(a, b)), *inputs)]
        values = self.read(inner.jaxpr, inner.consts, inputs)
        flat = tuple(node for array in inputs for node in array.flat)
        if not any(node.varies & PARAMETER for node in flat):
            return values
        call = Call((info.func_src_info, tuple(node for array in values for node in array.flat)), equation)
        wrap = lambda value, position: self.graph.node(
            "custom", (value, *flat), (call, position), is_positive=value.is_positive
        )
        return arrays.numbered(wrap, values)

    def _read_whole(self, equation: Any, inputs: list[np.ndarray]) -> list[np.ndarray]:
        g, flat = self.graph, tuple(node for array in inputs for node in array.flat)
        avals = tuple(atom.aval for atom in equation.invars)
        call = Call((equation.primitive, settings_of(equation), avals), equation)
        if all(node.is_constant for node in flat):
            concrete = [
                arrays.each(lambda node: node.setting, x).astype(a.dtype) for x, a in zip(inputs, avals, strict=True)
            ]
            with jax.ensure_compile_time_eval():
                return [self._constants(output) for output in call(*concrete)]
        whole = g.node("call", flat, call)
        shapes = [np.empty(variable.aval.shape, object) for variable in equation.outvars]
        return arrays.numbered(lambda _, position: g.node("output", (whole,), position), shapes)

    def _look_up(self, equation: Any, table: np.ndarray, *indices: np.ndarray) -> np.ndarray:
        """Index into parameters: find the position that the indices pick, then choose among the entries."""
        g = self.graph
        positions = self._read_whole(equation, [self._constants(np.arange(table.size).reshape(table.shape)), *indices])

        def choose(position: Node) -> Node:
            chosen = table.flat[-1]
            for k, entry in enumerate(table.flat[:-1]):
                chosen = g.select(g.compare("eq", position, g.constant(k)), entry, chosen)
            return chosen

        return arrays.each(choose, positions[0])


@functools.cache
def _is_real(dtype: Any) -> bool:
    """A node holds no complex number and no random key."""
    return not any(jax.dtypes.issubdtype(dtype, kind) for kind in (np.complexfloating, jax.dtypes.extended))


@functools.cache
def _traced_log_gamma(order: int) -> Any:
    return jax.make_jaxpr(lambda x: reflected_log_gamma(x, order))(jax.ShapeDtypeStruct((), float))


def _live_equations(jaxpr: Any) -> list[Any]:
    """Skip what no output uses, such as NumPyro's validation of arguments."""
    needed, live = {atom for atom in jaxpr.outvars if not isinstance(atom, Literal)}, []
    for equation in reversed(jaxpr.eqns):
        if not needed.isdisjoint(equation.outvars):
            live.append(equation)
            needed.update(atom for atom in equation.invars if not isinstance(atom, Literal))
    return live[::-1]

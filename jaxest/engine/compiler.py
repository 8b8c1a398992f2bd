"""What XLA's CPU backend is told, so that a block's kernel runs fast."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import jaxprs_in_params

from jaxest.engine.staging.reading import ELEMENTWISE

# Reassociation lets a fused pass over the rows vectorise all its sums. NaN, inf, division and libm keep their meaning.
FAST_SUMS = {
    "xla_cpu_enable_fast_math": True,
    "xla_cpu_fast_math_honor_nans": True,
    "xla_cpu_fast_math_honor_infs": True,
    "xla_cpu_fast_math_honor_division": True,
    "xla_cpu_fast_math_honor_functions": True,
    "xla_cpu_prefer_vector_width": 512,
}
_WRONG_WHEN_WIDE = {"atan", "atan2"} if jax.__version_info__ < (0, 12) else set()  # With AVX-512, by up to 100%.
# Host threads take whole blocks. Staging has hoisted what is worth it; XLA would add arrays that overflow the cache.
_ONE_THREAD = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner,while-loop-invariant-code-motion"}

# From JAX 0.12, XLA compiles a loop of small operations into one function unasked. Before, it dispatches each of them.
JOINS_LOOPS = jax.__version_info__ >= (0, 12)

# Such a function can call no library, so it holds only these operations, and no long product of matrices.
_NO_LIBRARIES = {"xla_cpu_experimental_ynn_fusion_type": ""}
_JOINABLE = frozenset(
    "abs add add_any and argmax argmin bitcast_convert_type broadcast_in_dim clamp concatenate cond "  # noqa: SIM905
    "convert_element_type copy custom_jvp_call custom_vjp_call digamma div dot_general dynamic_slice "
    "dynamic_update_slice eq exp gather ge gt integer_pow iota is_finite jit le lgamma log log1p logistic lt max min "
    "mul ne neg not optimization_barrier or pad polygamma pow reduce reduce_and reduce_max reduce_min reduce_or "
    "reduce_sum reshape rev scan select_n shift_left shift_right_logical slice split sqrt square squeeze stack "
    "stop_gradient sub transpose unstack while xor".split()
).union(ELEMENTWISE)
_LARGEST_MATRIX = 4_096

Function = Callable[..., list[Any]]


def jit_for_cpu(function: Function, jaxpr: Any, *, fast_sums: bool, lanes: int, blocks: int) -> Function:
    """Compile ``function``, which runs ``jaxpr`` on up to so many blocks. It may gain a last output, to be ignored."""
    options, equations = dict[str, Any](), list(_equations(jaxpr))
    names = {equation.primitive.name for equation in equations}
    if fast_sums:
        options |= FAST_SUMS
        if names & _WRONG_WHEN_WIDE:
            del options["xla_cpu_prefer_vector_width"]
    if blocks > 1:  # Only a block too large to share a call is left to XLA's threads.
        options |= _ONE_THREAD
        is_joinable = names <= _JOINABLE and not any(map(_is_long_product, equations))
        if lanes == 1 and not JOINS_LOOPS and is_joinable and all(x.aval.size for x in jaxpr.invars):
            function, options = _joined(function), options | _NO_LIBRARIES
    return jax.jit(function, compiler_options=options)


def _joined(function: Function) -> Function:
    @jax.jit
    def reading_all(*arguments: Any) -> list[Any]:  # XLA aborts if an argument of a joined function goes unread.
        return [*function(*arguments), sum(x.ravel()[0].astype(float) for x in jax.tree.leaves(arguments))]

    def marked(*arguments: Any) -> list[Any]:
        *outputs, last = reading_all(*arguments)
        return [*outputs, set_xla_metadata(last, xla_cpu_small_call="true", inlineable="false")]

    return marked


def _is_long_product(equation: Any) -> bool:
    return equation.primitive.name == "dot_general" and max(x.aval.size for x in equation.invars) > _LARGEST_MATRIX


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner)

"""Model options that depend on the number of behaviors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pygmbr.errors import PygmbrError

if TYPE_CHECKING:
    from pygmbr.data.graph import BehaviorGraph


def expand_per_stage[Number: float](
    option: str, values: Number | list[Number], graph: BehaviorGraph
) -> list[Number]:
    """Expand `values` to one value for each of `graph.stages()`.

    `values` is a scalar, one value per stage, or three values: for the first stage, for every
    intermediate stage, and for the target.
    """
    stage_count = len(graph.auxiliary) + 1
    value_list: list[Number] = (
        list(values) if isinstance(values, Sequence) else [values] * stage_count
    )
    if len(value_list) == stage_count:
        return value_list
    if len(value_list) == 3:
        first, intermediate, target = value_list
        return [first, *[intermediate] * (stage_count - 2), target][-stage_count:]
    stages = ", ".join([*graph.auxiliary, "+".join(graph.task.target)])
    raise PygmbrError(
        f"model.{option} has {len(value_list)} entries. Expected one number, one for each of "
        f"{stages}, or three: for the first behavior, the intermediate ones, and the target."
    )


def require_auxiliary(model_name: str, graph: BehaviorGraph) -> None:
    if not graph.auxiliary:
        raise PygmbrError(
            f"{model_name} needs an auxiliary behavior, but every behavior is a target. "
            "Remove one from dataset.target, or choose a model such as lightgcn."
        )

"""The W&B workspace for the runs that `logger=wandb` records."""

from typing import Any

from pygmbr.errors import PygmbrError
from pygmbr.runs.results import SELECTION_METRIC
from pygmbr.runs.tracking import TABLE_KEY, get_client_mode, import_wandb

VALIDATION_KEY = f"validation/{SELECTION_METRIC}"
CURVE_KEYS = (VALIDATION_KEY, "validation/hr@10", "loss", "examples_per_second")
SCORE_KEYS = (VALIDATION_KEY, "test/ndcg@10", "test/hr@10")
SWEEP_AXES = {"model.beta": False, "model.gamma": True, "trainer.lr": True}
"""Each axis of the parallel coordinates, and whether it is logarithmic."""


def create_dashboard(target: str) -> str:
    """Save the workspace in `ENTITY/PROJECT`, and return its URL."""
    entity, _, project = target.partition("/")
    if not (entity and project):
        raise PygmbrError(f"dashboard must have the form ENTITY/PROJECT, not '{target}'.")
    if (client_mode := get_client_mode()) != "online":
        raise PygmbrError(
            f"A dashboard is saved online, but W&B's mode is {client_mode}. "
            "Unset WANDB_MODE, or run `wandb online`."
        )
    try:
        if import_wandb().login(prompt=False, verify=False):
            return build_workspace(entity, project).save().url
    except Exception as error:
        raise PygmbrError(f"W&B could not save the dashboard in {target}: {error}") from error
    raise PygmbrError("A dashboard needs a W&B API key. Run `wandb login`, or set WANDB_API_KEY.")


def build_workspace(entity: str, project: str) -> Any:
    import_wandb()
    import wandb_workspaces.reports.v2 as panels
    from wandb_workspaces import workspaces

    create_axis = panels.ParallelCoordinatesPlotColumn
    axes = [create_axis(panels.Config(name), log=is_log) for name, is_log in SWEEP_AXES.items()]
    sections: dict[str, list[Any]] = {
        "Leaderboard": [panels.BarPlot(title=name, metrics=[name]) for name in SCORE_KEYS],
        "Curves": [
            *(panels.LinePlot(title=name, x="epoch", y=[name]) for name in CURVE_KEYS),
            panels.LinePlot(title="loss terms", x="epoch", metric_regex="^loss/"),
        ],
        "Sweep": [
            panels.ParallelCoordinatesPlot(
                [*axes, create_axis(panels.SummaryMetric(VALIDATION_KEY))]
            )
        ],
        "Recommendations": [panels.WeavePanelSummaryTable(table_name=TABLE_KEY)],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="pygmbr",
        sections=[
            workspaces.Section(name=name, panels=sections[name], is_open=True) for name in sections
        ],
        runset_settings=workspaces.RunsetSettings(
            order=[workspaces.Ordering(workspaces.Summary(VALIDATION_KEY), ascending=False)],
            pinned_columns=[f"summary:{name}" for name in SCORE_KEYS],
        ),
    )

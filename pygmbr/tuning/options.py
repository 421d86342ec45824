"""The options of a search."""

from dataclasses import dataclass, field
from typing import Annotated

from pygmbr.options import Between, Count, check_values

DEFAULT_TRIAL_COUNT = 20


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """The options that `conf/tune.yaml` documents. The `storage` URL may hold a password."""

    trial_count: Count | None = None
    budget_seconds: Annotated[float, Between(1)] | None = None
    storage: str | None = field(default=None, repr=False)
    study_name: str = "pygmbr"
    worker_timeout: Annotated[int, Between(2)] = 60

    def __post_init__(self) -> None:
        check_values(self)

    def is_budget_spent(self, trial_count: int, seconds: float) -> bool:
        if self.budget_seconds is None:
            return trial_count >= (self.trial_count or DEFAULT_TRIAL_COUNT)
        has_all_trials = self.trial_count is not None and trial_count >= self.trial_count
        return has_all_trials or seconds >= self.budget_seconds

"""The contract tests of a model, for its author's own pytest suite."""

import pytest

pytest.register_assert_rewrite("pygmbr.testing.abilities", "pygmbr.testing.contract")

from pygmbr.testing.contract import ModelContract  # noqa: E402

__all__ = ["ModelContract"]

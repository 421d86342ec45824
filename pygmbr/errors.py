"""The exception for invalid input and options."""

from collections.abc import Iterable
from difflib import get_close_matches


class PygmbrError(ValueError):
    """Invalid input or options. The command line prints it without a traceback."""


def create_choice_error(kind: str, name: object, choices: Iterable[object]) -> PygmbrError:
    """Return the error for an unknown `name`, with the closest match and the valid choices."""
    valid = [str(choice) for choice in choices]
    nearest = get_close_matches(str(name), valid, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return PygmbrError(f"Unknown {kind} '{name}'.{hint} Choices: {', '.join(valid)}.")

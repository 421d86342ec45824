"""What the name of a behavior implies: its funnel stage, or that it is a negative signal.

All names are normalized (`normalize_behavior_name`).
"""

import math
import re
from collections.abc import Mapping

# The lowest star rating of each behavior, where `dataset.thresholds` is not set.
STAR_THRESHOLDS = {"dislike": -math.inf, "neutral": math.nextafter(2, 3), "like": 4}

# Common names by funnel stage. The last stage is the default target.
_FUNNEL_STAGES = (
    {"impression", "impress"},
    {"view", "pv", "pageview", "page_view", "view_item", "click", "browse", "visit", "detail"},
    {"fav", "favorite", "favourite", "collect", "wishlist", "add_to_wishlist", "bookmark"},
    {"cart", "addtocart", "add_to_cart", "add-to-cart", "add to cart", "basket"},
    {"checkout", "begin_checkout"},
    {"buy", "purchase", "transaction", "order", "bought", "pay"},
)
_STAGE_BY_NAME = {name: stage for stage, names in enumerate(_FUNNEL_STAGES) for name in names}

_REVERSAL_PATTERN = re.compile(
    r"remov|refund|cancel|delet|chargeback|^return(ed|s)?$|(order|item|product|purchase).?return"
    r"|return.?(order|item|product)"
    r"|(^|[\W_])un.?(like|fav|follow|subscrib|save|star\b|bookmark|cart|collect|wish|pin"
    r"|dislike|hide|block|do\b|do[\W_])"
)
# Lowercasing joins the words of `notInterested`, so their separator is optional. Short words must
# stand alone: `whatever` contains `hate`.
_NEGATIVE_FEEDBACK_PATTERN = re.compile(
    r"dislik|(not|un|dis).?interest|thumbs?.?down|down.?vot|vote.?down|swiped?.?left"
    r"|(not|(do|did)n.?t|never).?(like|recommend|show)(?![a-z])|not.?(for.?me|relevant)"
    r"|(show|see).?(less|fewer)"
    r"|(?<![a-z])(hide|hidden|hated?|blocked|neg|negative)(item|post|video|product)?(?![a-z])"
    r"|^block([\W_]?(item|post|video|product|seller|author|creator))?$"
)


def is_purchase(name: str) -> bool:
    return name in _FUNNEL_STAGES[-1]


def is_reversal(name: str) -> bool:
    """Whether the behavior undoes an earlier event, as `remove_from_cart` and `unlike` do.

    A reversal is no evidence of interest, but no rejection either: many purchases follow one.
    """
    return bool(_REVERSAL_PATTERN.search(name))


def is_negative_feedback(name: str) -> bool:
    """Whether the behavior rejects the item, as `dislike` and `hide` do."""
    return bool(_NEGATIVE_FEEDBACK_PATTERN.search(name)) and not is_reversal(name)


def sort_behaviors(counts: Mapping[str, int], target: tuple[str, ...]) -> tuple[str, ...]:
    """Order behaviors weakest first: negative feedback, reversals, the others, then `target`.

    The others are ordered by funnel stage if all their names are known, otherwise rarest last.

    Args:
        counts: the number of training events of each behavior.
    """

    def get_group(name: str) -> int:
        return 3 if name in target else 0 if is_negative_feedback(name) else 2 - is_reversal(name)

    # A behavior without training events must not change the order of the others.
    names = [name for name, count in counts.items() if count and get_group(name) == 2]
    stages = _STAGE_BY_NAME if all(name in _STAGE_BY_NAME for name in names) else {}
    return tuple(sorted(counts, key=lambda b: (get_group(b), stages.get(b, 0), -counts[b], b)))

"""How many images the vision-language model may embed. One takes four times as long as in the default encoder."""

import math
from dataclasses import dataclass

BUDGET_FRACTION = 0.09  # of the rows, which keeps the added time under 40%
REFERENCE_SIDE = 224  # a smaller input makes the audit itself faster
# In images: loading the model, and embedding one class name.
STARTUP_COST = 20
NAME_COST = 0.5
MIN_SAMPLE_SIZE = 24
CLASS_SAMPLE_SIZES = (3, 8)
MIN_DISPUTED_COUNT = 10
MIN_REQUESTED_COUNT = 100  # if the user has asked for class names


@dataclass(frozen=True)
class NameBudget:
    class_sample_size: int
    disputed_count: int


def plan_name_budget(
    *, row_count: int, scored_count: int, class_count: int, side: int, is_requested: bool, is_thorough: bool
) -> NameBudget | None:
    """None if the dataset is too small to pay for the sample. Of its rows, `scored_count` are new in this run."""
    fraction = BUDGET_FRACTION * min(1, side / REFERENCE_SIDE) ** 2
    total = fraction * row_count
    smallest, largest = CLASS_SAMPLE_SIZES
    sample_size = max(smallest, math.ceil(MIN_SAMPLE_SIZE / class_count), min(largest, int(total / 4 / class_count)))
    available = total - STARTUP_COST - (NAME_COST + sample_size) * class_count
    if is_thorough:
        return NameBudget(sample_size, scored_count)
    if available < MIN_DISPUTED_COUNT and not is_requested:
        return None
    disputed_count = min(available, fraction * scored_count)  # a later version finds its sample in the cache
    return NameBudget(
        sample_size, max(int(disputed_count), MIN_REQUESTED_COUNT if is_requested else MIN_DISPUTED_COUNT)
    )

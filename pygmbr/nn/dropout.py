"""Dropout with fewer random bits than torch's, which is faster on the CPU."""

from typing import Annotated

import torch
from torch import Tensor

from pygmbr.options import Between

DropoutRate = Annotated[float, Between(0, 0.99)]

_LEVEL_COUNT = 1 << 16


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """`F.dropout`, with the rate rounded to 16 bits so one 64-bit draw masks four entries."""
    dropped_levels = round(rate * _LEVEL_COUNT)
    if not training or not dropped_levels:
        return x
    random_bits = torch.empty(-(-x.numel() // 4), dtype=torch.long, device=x.device)
    levels = random_bits.random_(-(1 << 63), None).view(torch.int16)[: x.numel()].view(x.shape)
    mask = levels.to(x.dtype).ge_(dropped_levels - _LEVEL_COUNT // 2)
    return x * mask.mul_(_LEVEL_COUNT / (_LEVEL_COUNT - dropped_levels))

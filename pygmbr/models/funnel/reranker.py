"""The network that ranks one user's candidate list."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, ModuleList

_MESSAGE_WIDTH = 8
_KERNEL_COUNT = 3


class ListwiseReranker(torch.nn.Module):
    """An MLP on each pair's features, then rounds of message passing among the items of a list.

    Similar items compete for one purchase. To model that, each item emits a positive message, and
    receives the sums of the messages under each similarity kernel and under a constant kernel.

    Shapes: `inputs` is `(B, L, feature_count)`; `is_valid` and the output are `(B, L)`.
    """

    def __init__(self, feature_count: int, width: int, rounds: int) -> None:
        super().__init__()
        self.first, self.second = Linear(feature_count, width), Linear(width, width)
        context_width = (_KERNEL_COUNT + 2) * _MESSAGE_WIDTH
        self.send = ModuleList(Linear(width, _MESSAGE_WIDTH) for _ in range(rounds))
        self.receive = ModuleList(Linear(width + context_width, width) for _ in range(rounds))
        self.last = Linear(width, 1, bias=False)

    def forward(self, inputs: Tensor, kernels: Tensor, is_valid: Tensor) -> Tensor:
        mask = is_valid.unsqueeze(2)
        x = self.second(self.first(inputs).relu_()).relu_()
        for send, receive in zip(self.send, self.receive, strict=True):
            log_messages = send(x).clamp(-12, 8)
            messages = log_messages.exp() * mask
            log_total = messages.sum(1, keepdim=True).add_(0.01).log().expand_as(log_messages)
            aggregated = aggregate_messages(kernels, messages)
            x = x + F.relu(receive(torch.cat([x, log_messages, log_total, aggregated], 2)))
        return self.last(x).squeeze(2)


def compute_similarity_kernels(embeddings: Tensor) -> Tensor:
    """Return `(B, L, 3, L)`: the cosines of unit `embeddings` to the powers 2, 4 and 12."""
    batch_size, length, _ = embeddings.shape
    # The lower bounds keep the powers and their gradients out of the slow subnormal range.
    cosine = (embeddings @ embeddings.mT).clamp_(min=0.02)
    cosine.diagonal(dim1=1, dim2=2).zero_()
    kernels = embeddings.new_empty(batch_size, length, _KERNEL_COUNT, length)
    power_2, power_4, power_12 = kernels.unbind(2)
    torch.mul(cosine, cosine, out=power_2)
    torch.mul(power_2, power_2, out=power_4)
    torch.pow(power_4, 3, out=power_12).clamp_(min=1e-12)
    return kernels


def aggregate_messages(kernels: Tensor, messages: Tensor) -> Tensor:
    """Return the logarithm of the kernel-weighted sum of the other items' `messages`."""
    sums = torch.bmm(kernels.flatten(1, 2), messages).add_(0.01).log()
    return sums.view(*messages.shape[:2], -1)

"""A GRU over packed sequences."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence


def compute_final_states(gru: torch.nn.GRU, inputs: Tensor, batch_sizes: Tensor) -> Tensor:
    """The final hidden state of a one-layer GRU for each sequence packed in `inputs`."""
    if not inputs.is_cpu:
        return gru(PackedSequence(inputs, batch_sizes))[1][0]
    # On the CPU, `gru` allocates a gradient of the size of `inputs` at every time step.
    steps, final_states = inputs.split(batch_sizes.tolist()), []
    state = inputs.new_zeros(len(steps[0]), gru.hidden_size)
    for step in steps:
        if len(step) < len(state):
            state, final_state = state.split([len(step), len(state) - len(step)])
            final_states.append(final_state)
        state = torch.gru_cell(step, state, *gru.all_weights[0])
    return torch.cat([state, *reversed(final_states)])

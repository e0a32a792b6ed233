"""A recurrent layer whose whole state is one tensor, cleared wherever an episode starts."""

from typing import Literal

import torch
from torch import Tensor, nn


class Memory(nn.Module):
    """An LSTM or a GRU. Its output is joined to its input, so that it need only carry what is hidden."""

    def __init__(self, kind: Literal["lstm", "gru"], inputs: int, size: int) -> None:
        super().__init__()
        self.lstm = kind == "lstm"
        self.size = size
        self.state_size = size * (2 if self.lstm else 1)
        self.outputs = inputs + size
        gates = size * (4 if self.lstm else 3)
        self.from_input = nn.Linear(inputs, gates)
        self.from_state = nn.Linear(size, gates, bias=not self.lstm)
        nn.init.orthogonal_(self.from_state.weight)
        nn.init.normal_(self.from_input.weight, std=inputs**-0.5)
        nn.init.zeros_(self.from_input.bias)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step for each row: its output and its next state."""
        parts = self._cell(self.from_input(x), state.split(self.size, 1))
        return torch.cat([x, parts[0]], 1), torch.cat(parts, 1)

    def unroll(self, x: Tensor, state: Tensor, first: Tensor) -> Tensor:
        """The outputs for T · S time-major rows, from the [S, state_size] states before the first S."""
        parts = state.split(self.size, 1)
        outputs = []
        keeps = (~first).unsqueeze(1).to(x.dtype).split(len(state))
        for gates, keep in zip(self.from_input(x).split(len(state)), keeps, strict=True):
            parts = self._cell(gates, tuple(part * keep for part in parts))
            outputs.append(parts[0])
        return torch.cat([x, torch.cat(outputs)], 1)

    def states(self, x: Tensor, first: Tensor) -> Tensor:
        """The state before each row of whole episodes laid end to end. All episodes advance together."""
        states = x.new_zeros(len(x), self.state_size)
        continues = torch.cat([~first[1:], first.new_zeros(1)])
        rows = torch.cat([first.new_ones(1), first[1:]]).nonzero()[:, 0]
        while len(rows := rows[continues[rows]]):
            states[rows + 1] = self(x[rows], states[rows])[1]
            rows = rows + 1
        return states

    def _cell(self, gates: Tensor, parts: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        recurrent = self.from_state(parts[0])
        if self.lstm:
            write, forget, candidate, read = (gates + recurrent).split(self.size, 1)
            cell = (forget + 1).sigmoid() * parts[1] + write.sigmoid() * candidate.tanh()
            return read.sigmoid() * cell.tanh(), cell
        (reset, update, candidate), held = gates.split(self.size, 1), recurrent.split(self.size, 1)
        proposal = (candidate + (reset + held[0]).sigmoid() * held[2]).tanh()
        return (proposal + (update + held[1]).sigmoid() * (parts[0] - proposal),)

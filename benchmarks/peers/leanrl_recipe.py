"""PPO's and SAC's updates by LeanRL's recipe: plain float32 torch, compiled, and replayed as CUDA graphs."""

import math
from itertools import pairwise

import torch
from torch import nn
from torch.nn.functional import softplus


class Graphed:
    """A function of tensors. On a GPU, three compiled calls warm it up, and later ones replay its graph."""

    def __init__(self, function):
        self.function, self.compiled, self.calls = function, torch.compile(function), 0

    def __call__(self, *inputs):
        if not inputs[0].is_cuda:
            return self.function(*inputs)
        self.calls += 1
        if self.calls <= 3:
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                outputs = self.compiled(*inputs)
            torch.cuda.synchronize()
            return outputs
        if self.calls == 4:
            self.inputs, self.graph = [one.clone() for one in inputs], torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.outputs = self.compiled(*self.inputs)
        torch._foreach_copy_(self.inputs, inputs)
        self.graph.replay()
        return self.outputs

    def on_rows(self, columns, index):
        """Once there is a graph, the rows go straight into its inputs."""
        if self.calls < 4:
            self(*(column[index] for column in columns))
            return
        for column, fixed in zip(columns, self.inputs, strict=True):
            torch.index_select(column, 0, index, out=fixed)
        self.graph.replay()


def _mlp(sizes, activation):
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def _adam(parameters, device):
    return torch.optim.Adam(parameters, torch.tensor(3e-4, device=device), eps=1e-5, capturable=device == "cuda")


def _gaussian_logp(noise, log_std):
    return (-0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)).sum(-1)


class PPO(nn.Module):
    def __init__(self, shape, action_space, hidden, device):
        super().__init__()
        self.encoder, width = nn.Identity(), shape[0]
        if len(shape) == 3:
            layers = [nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3)]
            self.encoder, width = nn.Sequential(*layers, nn.ReLU(), nn.Flatten(), nn.Linear(3136, 512), nn.ReLU()), 512
        outputs = action_space.shape[0] if action_space.shape else int(action_space.n)
        self.log_std = nn.Parameter(torch.zeros(outputs)) if action_space.shape else None
        self.actor, self.critic = (_mlp([width, *hidden, size], nn.Tanh) for size in (outputs, 1))
        self.optimizer = _adam(self.to(device).parameters(), device)
        self.act, self.update = Graphed(self._act), Graphed(self._update)

    def forward(self, obs, action=None):
        """An action, which is drawn unless it is given, its log-probability, the entropy and the value."""
        latent = self.encoder(obs / 255 if obs.dtype == torch.uint8 else obs)
        outputs, value = self.actor(latent), self.critic(latent)[:, 0]
        if self.log_std is None:
            logp = outputs.log_softmax(-1)
            action = (logp - (-torch.rand_like(logp).log()).log()).argmax(-1) if action is None else action
            return action, logp.gather(1, action[:, None])[:, 0], -(logp.exp() * logp).sum(-1).mean(), value
        std = self.log_std.exp()
        action = outputs + std * torch.randn_like(outputs) if action is None else action
        return action, _gaussian_logp((action - outputs) / std, self.log_std), self.log_std.sum(), value

    def learn(self, columns, size, epochs):
        """`columns` are the rows' observations, actions, log-probabilities, advantages and value targets."""
        for _ in range(epochs):
            for index in torch.randperm(len(columns[0]), device=columns[0].device).split(size):
                self.update.on_rows(columns, index)

    def _act(self, obs):
        with torch.no_grad():
            return self(obs)

    def _update(self, obs, action, old_logp, advantage, target):
        self.optimizer.zero_grad()
        _, logp, entropy, value = self(obs, action)
        ratio = (logp - old_logp).exp()
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        gain = torch.minimum(advantage * ratio, advantage * ratio.clamp(0.8, 1.2)).mean()
        (0.5 * (value - target).square().mean() - gain - 0.01 * entropy).backward()
        nn.utils.clip_grad_norm_(self.parameters(), 0.5)
        self.optimizer.step()


class SAC:
    """For actions between -1 and 1. Each of `critics` is a weight or bias of both, stacked."""

    def __init__(self, shape, action_space, hidden, device):
        self.width = action_space.shape[0]
        self.actor = _mlp([shape[0], *hidden, 2 * self.width], nn.ReLU).to(device)
        twins = (_mlp([shape[0] + self.width, *hidden, 1], nn.ReLU).to(device).parameters() for _ in range(2))
        self.critics = [torch.stack(pair).detach().requires_grad_() for pair in zip(*twins, strict=True)]
        self.targets = [stacked.detach().clone() for stacked in self.critics]
        self.log_temperature = torch.zeros((), device=device, requires_grad=True)
        self.optimizers = (
            _adam(self.critics, device),
            _adam([*self.actor.parameters(), self.log_temperature], device),
        )
        self.act, self.update = Graphed(lambda obs: self._draw(obs)[0].detach()), Graphed(self._update)

    def _draw(self, obs):
        mean, log_std = self.actor(obs).chunk(2, -1)
        noise, log_std = torch.randn_like(mean), 3.5 * log_std.tanh() - 1.5
        raw = mean + noise * log_std.exp()
        return raw.tanh(), _gaussian_logp(noise, log_std) - 2 * (math.log(2) - raw - softplus(-2 * raw)).sum(-1)

    def _update(self, obs, action, reward, terminated, following):
        def values(critics, obs, action):
            x = torch.cat([obs, action], -1).expand(2, -1, -1)
            for depth, (weight, bias) in enumerate(zip(critics[::2], critics[1::2], strict=True)):
                x = torch.baddbmm(bias[:, None], x.relu() if depth else x, weight.mT)
            return x[..., 0]

        def descend(optimizer, loss):
            optimizer.zero_grad()
            loss.mean().backward()
            optimizer.step()

        with torch.no_grad():
            temperature, (drawn, logp) = self.log_temperature.exp(), self._draw(following)
            worth = values(self.targets, following, drawn).amin(0) - temperature * logp
            target = reward + 0.99 * (1 - terminated) * worth
        descend(self.optimizers[0], (values(self.critics, obs, action) - target).square())
        drawn, logp = self._draw(obs)
        tuning = self.log_temperature * (self.width - logp.detach())
        worth = values([stacked.detach() for stacked in self.critics], obs, drawn).amin(0)
        descend(self.optimizers[1], temperature * logp - worth + tuning)
        with torch.no_grad():
            torch._foreach_lerp_(self.targets, self.critics, 0.005)

"""Network settings, and the layers that they describe."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.policy.features import Features, is_image
from policyline.rllib_core.settings import Settings, import_named

Width = Annotated[int, Field(gt=0, le=16_384)]
_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "silu": nn.SiLU, "elu": nn.ELU}


class NetworkConfig(Settings):
    """Observations pass through an encoder, then memory if there is any, then an MLP for each output."""

    hidden: tuple[Width, ...] | None = Field(
        None, description="Widths of the MLPs. The default is [64, 64] for PPO and APPO, else [256, 256]."
    )
    activation: Literal["tanh", "relu", "silu", "elu"] | None = Field(
        None, description="The default is tanh for PPO and APPO, else relu."
    )
    memory: Literal["lstm", "gru"] | None = Field(None, description="A recurrent layer after the encoder.")
    memory_size: Width = Field(64, description="Its width.")
    sequence_length: int = Field(16, gt=0, le=256, description="Steps through which its gradient flows.")
    normalize_observations: bool = Field(True, description="Scale Box observations by running statistics.")
    precision: Literal["bfloat16", "float32"] = Field("bfloat16", description="Of the CNN, on a GPU only.")
    kind: str | None = Field(None, description="Your own encoder, as `module:Class`.")
    kwargs: dict[str, Any] = Field({}, description="Keyword arguments for your encoder.")
    distribution: str | None = Field(None, description="Your own action distribution, as `module:Class`.")


def mlp(inputs: int, outputs: int, config: NetworkConfig, gain: float | None = None) -> nn.Sequential:
    """With a `gain`, weights are orthogonal and the last layer's have that scale."""
    assert config.hidden is not None and config.activation is not None
    layers: list[nn.Module] = []
    sizes = list(pairwise([inputs, *config.hidden, outputs]))
    for depth, (fan_in, fan_out) in enumerate(sizes, 1):
        layer = nn.Linear(fan_in, fan_out)
        if gain is not None:
            _orthogonal(layer, gain if depth == len(sizes) else 2**0.5)
        layers += [layer, _ACTIVATIONS[config.activation]()]
    return nn.Sequential(*layers[:-1])


def _orthogonal(layer: nn.Linear | nn.Conv2d, gain: float) -> None:
    nn.init.orthogonal_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)


class StackedMLP(nn.Module):
    """Several one-output MLPs of the same shape, run as batched matrix products: [B, inputs] to [count, B]."""

    def __init__(self, count: int, inputs: int, config: NetworkConfig) -> None:
        super().__init__()
        assert config.activation is not None
        members = [[layer for layer in mlp(inputs, 1, config) if isinstance(layer, nn.Linear)] for _ in range(count)]
        depths: list[Sequence[nn.Linear]] = list(zip(*members, strict=True))
        self.weights = nn.ParameterList(torch.stack([layer.weight.T for layer in same]) for same in depths)
        self.biases = nn.ParameterList(torch.stack([layer.bias[None] for layer in same]) for same in depths)
        self.activation = _ACTIVATIONS[config.activation]()

    def forward(self, x: Tensor) -> Tensor:
        x = x.expand(len(self.weights[0]), *x.shape)
        *hidden, (last_weight, last_bias) = zip(self.weights, self.biases, strict=True)
        for weight, bias in hidden:
            x = self.activation(torch.bmm(x, weight) + bias)
        return (x * last_weight.transpose(1, 2)).sum(-1) + last_bias[:, 0]


class ImageEncoder(nn.Module):
    """The CNN of Mnih et al. (2015), or a shallower one for images under 36 pixels a side."""

    def __init__(self, shape: tuple[int, ...], precision: str) -> None:
        super().__init__()
        channels, height, width = shape
        self.mixed = precision == "bfloat16"
        self.crop = (height, width)
        layers: list[nn.Module]
        if min(height, width) >= 36:
            # An 8 × 8 convolution of stride 4 is a 2 × 2 one over 4 × 4 blocks moved into channels: faster on a GPU.
            self.crop = (height // 4 * 4, width // 4 * 4)
            layers = [nn.PixelUnshuffle(4), nn.Conv2d(16 * channels, 32, 2), nn.ReLU()]
            layers += [nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU()]
            outputs = 512
        else:
            layers = [nn.Conv2d(channels, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()]
            outputs = 128
        self.cropped = self.crop != (height, width)
        flat = nn.Sequential(*layers)(torch.zeros(1, channels, *self.crop)).numel()
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(flat, outputs), nn.ReLU())
        for layer in self.layers:
            if isinstance(layer, nn.Linear | nn.Conv2d):
                _orthogonal(layer, 2**0.5)

    def forward(self, image: Tensor) -> Tensor:
        if self.cropped:
            image = image[:, :, : self.crop[0], : self.crop[1]]
        if not image.is_cuda:
            first, blocks, *rest = self.layers
            if not isinstance(first, nn.PixelUnshuffle):
                return self.layers(image)
            assert isinstance(blocks, nn.Conv2d)
            # A CPU moves the weights into place more cheaply than the pixels.
            weight = nn.functional.pixel_shuffle(blocks.weight, 4)
            x = nn.functional.conv2d(image.contiguous(memory_format=torch.channels_last), weight, blocks.bias, 4)
            for layer in rest:
                x = layer(x)
            return x
        with torch.autocast("cuda", torch.bfloat16, enabled=self.mixed, cache_enabled=False):
            x = image
            for layer in self.layers:
                x = layer(x.contiguous(memory_format=torch.channels_last) if isinstance(layer, nn.Conv2d) else x)
        return x.to(image.dtype)


class Encoder(nn.Module):
    """A CNN for each image, joined to all the other features."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], images: Sequence[str], precision: str) -> None:
        super().__init__()
        self.images = list(images)
        self.cnns = nn.ModuleList(ImageEncoder(shapes[name], precision) for name in images)

    def forward(self, features: Mapping[str, Tensor]) -> Tensor:
        parts = [cnn(features[name]) for name, cnn in zip(self.images, self.cnns, strict=True)]
        parts += [value.flatten(1) for name, value in features.items() if name not in self.images]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def build_encoder(features: Features, config: NetworkConfig) -> tuple[nn.Module, int]:
    """The encoder that `config` asks for, and the width of its output."""
    blank = {leaf.name: torch.from_numpy(leaf.blank(2)) for leaf in features.leaves}
    example = features(blank)
    shapes = {name: tuple(value.shape[1:]) for name, value in example.items()}
    if config.kind is None:
        encoder: nn.Module = Encoder(
            shapes, [leaf.name for leaf in features.leaves if is_image(leaf)], config.precision
        )
    else:
        try:
            encoder = import_named(config.kind, nn.Module)(shapes, **config.kwargs)
        except (TypeError, KeyError) as error:
            raise InputError(f"network.kind {config.kind} cannot be built for {shapes}: {error!r}") from error
    try:
        with torch.no_grad():
            output = encoder.eval()(example)
    except (RuntimeError, KeyError, IndexError) as error:
        raise InputError(f"network.kind {config.kind} fails on features of shapes {shapes}: {error}") from error
    if not isinstance(output, Tensor) or output.dim() != 2 or len(output) != 2:
        raise InputError(f"network.kind {config.kind} must return one tensor of [rows, width]")
    return encoder, output.shape[1]

"""The networks that transformers lacks, in the forms that their usual implementations export."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv_block(
    depth: int, width: int, size: int = 1, stride: int = 1, activation: type[nn.Module] = nn.SiLU, groups: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(depth, width, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), activation())


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class SqueezeAndExcite(nn.Sequential):
    def __init__(self, width: int) -> None:
        layers = nn.Conv2d(width, width // 4, 1), nn.ReLU(), nn.Conv2d(width // 4, width, 1), nn.Hardsigmoid()
        super().__init__(nn.AdaptiveAvgPool2d(1), *layers)

    def forward(self, x: Tensor) -> Tensor:
        return x * super().forward(x)


def mobilenet_v3_large() -> nn.Module:
    windows = (3, 3, 3, 5, 5, 5, 3, 3, 3, 3, 3, 3, 5, 5, 5)
    expansions = (16, 64, 72, 72, 120, 120, 240, 200, 184, 184, 480, 672, 672, 960, 960)
    widths = (16, 24, 24, 40, 40, 40, 80, 80, 80, 80, 112, 112, 160, 160, 160)
    strided, excited, first_with_hard_swish = {1, 3, 6, 12}, {3, 4, 5, 10, 11, 12, 13, 14}, 6
    depth = 16
    blocks = [conv_block(3, depth, 3, 2, nn.Hardswish)]
    for index, (window, inner, width) in enumerate(zip(windows, expansions, widths, strict=True)):
        activation = nn.Hardswish if index >= first_with_hard_swish else nn.ReLU
        layers = [conv_block(depth, inner, activation=activation)] if inner != depth else []
        layers.append(conv_block(inner, inner, window, 2 if index in strided else 1, activation, groups=inner))
        if index in excited:
            layers.append(SqueezeAndExcite(inner))
        layers.append(conv_block(inner, width, activation=nn.Identity))
        blocks.append(Residual(*layers) if width == depth else nn.Sequential(*layers))
        depth = width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(960, 1280), nn.Hardswish(), nn.Linear(1280, 1000)
    return nn.Sequential(*blocks, conv_block(depth, 960, activation=nn.Hardswish), *head)


class CrossStage(nn.Module):
    """Half of the channels go through a chain of blocks, and every step of the chain is joined to the other half."""

    def __init__(self, depth: int, width: int, count: int = 1, block: type[nn.Sequential] = nn.Sequential) -> None:
        super().__init__()
        half = width // 2
        self.first, self.last = conv_block(depth, width), conv_block((2 + count) * half, width)
        self.blocks = nn.ModuleList(block(conv_block(half, half, 3), conv_block(half, half, 3)) for _ in range(count))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class PoolingPyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.last = conv_block(width, width // 2), conv_block(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.first(x)]
        for _ in range(3):
            levels.append(functional.max_pool2d(levels[-1], 5, 1, 2))
        return self.last(torch.cat(levels, 1))


class Yolo(nn.Module):
    """The shape of YOLOv8n. It gives a box in pixels and 80 class scores for each cell of three grids."""

    CLASSES, BINS, STRIDES = 80, 16, (8, 16, 32)

    def __init__(self) -> None:
        super().__init__()

        def stage(depth: int, count: int) -> nn.Module:
            return nn.Sequential(conv_block(depth, 2 * depth, 3, 2), CrossStage(2 * depth, 2 * depth, count, Residual))

        def branch(depth: int, width: int) -> nn.Module:
            return nn.Sequential(conv_block(depth, width, 3), conv_block(width, width, 3), nn.Conv2d(width, width, 1))

        self.to_fine = nn.Sequential(conv_block(3, 16, 3, 2), stage(16, 1), stage(32, 2))
        self.to_middle = stage(64, 2)
        self.to_coarse = nn.Sequential(stage(128, 1), PoolingPyramid(256))
        self.merges = nn.ModuleList(CrossStage(*sizes) for sizes in ((384, 128), (192, 64), (192, 128), (384, 256)))
        self.halvings = nn.ModuleList(conv_block(width, width, 3, 2) for width in (64, 128))
        self.boxes = nn.ModuleList(branch(depth, 4 * self.BINS) for depth in (64, 128, 256))
        self.scores = nn.ModuleList(branch(depth, self.CLASSES) for depth in (64, 128, 256))
        self.register_buffer("bins", torch.arange(self.BINS, dtype=torch.float32).view(1, -1, 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        fine = self.to_fine(image)
        middle = self.to_middle(fine)
        coarse = self.to_coarse(middle)
        middle = self.merges[0](torch.cat([functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.merges[1](torch.cat([functional.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.merges[2](torch.cat([self.halvings[0](fine), middle], 1))
        coarse = self.merges[3](torch.cat([self.halvings[1](middle), coarse], 1))
        heads = zip((fine, middle, coarse), self.boxes, self.scores, strict=True)
        return self.decode([torch.cat([boxes(x), scores(x)], 1) for x, boxes, scores in heads])

    def decode(self, grids: list[Tensor]) -> Tensor:
        batch, channels = grids[0].shape[:2]
        cells = torch.cat([grid.view(batch, channels, -1) for grid in grids], 2)
        odds, logits = cells.split([4 * self.BINS, self.CLASSES], 1)
        odds = odds.view(batch, 4, self.BINS, -1).transpose(2, 1).softmax(1)
        before, after = functional.conv2d(odds, self.bins).view(batch, 4, -1).chunk(2, 1)
        centres, strides = [], []
        for grid, stride in zip(grids, self.STRIDES, strict=True):
            height, width = grid.shape[2:]
            down, across = (torch.arange(size, dtype=grid.dtype) + 0.5 for size in (height, width))
            rows, columns = torch.meshgrid(down, across, indexing="ij")
            centres.append(torch.stack([columns, rows], -1).view(-1, 2))
            strides.append(torch.full((height * width, 1), float(stride)))
        centre = torch.cat(centres).transpose(0, 1).unsqueeze(0)
        low, high = centre - before, centre + after
        boxes = torch.cat([(low + high) / 2, high - low], 1) * torch.cat(strides).transpose(0, 1)
        return torch.cat([boxes, logits.sigmoid()], 1)


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128, 256), classes: int = 4) -> None:
        super().__init__()

        def twice(depth: int, width: int) -> nn.Module:
            return nn.Sequential(conv_block(depth, width, 3, 1, nn.ReLU), conv_block(width, width, 3, 1, nn.ReLU))

        self.down = nn.ModuleList(map(twice, (3, *widths), widths))
        self.doublings = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(twice(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skipped = []
        for block in self.down[:-1]:
            skipped.append(block(x))
            x = functional.max_pool2d(skipped[-1], 2)
        x = self.down[-1](x)
        for double, block in zip(self.doublings, self.up, strict=True):
            x = block(torch.cat([skipped.pop(), double(x)], 1))
        return self.head(x).softmax(1)


class Tagger(nn.Module):
    """Two bidirectional recurrent layers, and scores for each step."""

    def __init__(self, layer: type[nn.RNNBase], depth: int, units: int = 128) -> None:
        super().__init__()
        self.recurrent = layer(depth, units, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * units, 20)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.recurrent(x)[0])


def perceptron() -> nn.Module:
    return nn.Sequential(
        nn.Linear(784, 256), nn.LeakyReLU(), nn.Linear(256, 128), nn.LeakyReLU(), nn.Linear(128, 10), nn.LogSoftmax(1)
    )


def sound_classifier() -> nn.Module:
    """Convolutions on the raw waveform."""
    layers: list[nn.Module] = []
    for depth, width, size, stride in (1, 32, 80, 16), (32, 32, 3, 1), (32, 64, 3, 1), (64, 64, 3, 1):
        layers += [nn.Conv1d(depth, width, size, stride), nn.BatchNorm1d(width), nn.ReLU(), nn.MaxPool1d(4)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, 35))

"""Small convolutional networks, written directly as graphs."""

import numpy as np

from tests.transforms.targets.micro.samples import SAME, Sample
from toco_py import ops

VALID = ops.Border.VALID


class Network(Sample):
    def __init__(self, type_name="q8", seed=0):
        super().__init__(type_name)
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def conv(self, x, channels, size=3, stride=1, padding=SAME, dilation=1):
        window = {"stride_h": stride, "stride_w": stride, "dilation_h_factor": dilation, "padding": padding}
        filters = self.weights(channels, size, min(size, 3), x.shape[3])
        return self.add(ops.Conv2D(**window), x, *filters)

    def depthwise(self, x, size=3, stride=1, padding=SAME):
        filters = self.weights(1, size, min(size, 3), x.shape[3], channels=x.shape[3])
        return self.add(ops.DepthwiseConv2D(stride_h=stride, stride_w=stride, padding=padding), x, *filters)

    def pool(self, x, kind=ops.MaxPool, size=2, stride=2, padding=SAME):
        return self.add(kind(filter_height=size, filter_width=2, stride_h=stride, stride_w=stride, padding=padding), x)

    def transposed(self, x, channels, size):
        filters, bias = self.weights(channels, size, size, x.shape[3])
        shape = [x.shape[0], 2 * x.shape[1], 2 * x.shape[2], channels]
        return self.add(ops.TransposeConv(stride_h=2, stride_w=2, padding=SAME), shape, filters, x, bias)

    def random_layer(self, x, earlier):
        is_large = min(x.shape[1:3]) > 8
        stride, padding = self.pick(1, 1, 2, 3) if is_large else 1, self.pick(SAME, VALID) if is_large else SAME
        size, channels = self.pick(1, 2, 3, 3, 4, 5), self.pick(3, 8, 16, 32)
        twins = [y for y in earlier if y.shape[:3] == x.shape[:3] and y is not x]
        match self.pick("conv", "conv", "depthwise", "pool", "residual", "join", "pad", "up", "unary", "gate"):
            case "depthwise":
                return self.depthwise(x, size, stride, padding)
            case "pool":
                return self.pool(x, self.pick(ops.MaxPool, ops.AveragePool), size, stride, padding)
            case "residual":
                return self.add(ops.Add(), x, self.conv(self.conv(x, channels, size), x.shape[3], dilation=2))
            case "join" if twins:
                return self.add(ops.Concatenation(axis=3), x, self.pick(*twins))
            case "pad":
                return self.add(ops.Pad(), x, [[0, 0], self.rng.integers(0, 5, 2), [0, 1], [0, 0]])
            case "up" if x.shape[1] < 24:
                if self.pick(True, False):
                    return self.transposed(x, 8, self.pick(2, 3, 4))
                kind = self.pick(ops.ResizeBilinear, ops.ResizeNearestNeighbor)
                return self.add(kind(half_pixel_centers=self.pick(True, False)), x, [2 * x.shape[1], 2 * x.shape[2]])
            case "unary":
                return self.add(self.pick(ops.Relu, ops.HardSwish)(), x)
            case "gate":
                return self.add(ops.Mul(), x, self.add(ops.Mean(keep_dims=True), x, [1, 2]))
        return self.conv(x, channels, size, stride, padding)


def random_network(seed):
    """Narrow at both ends and wide between them, as networks that gain from stripes are."""
    net = Network("f32" if seed % 4 == 3 else "q8", seed)
    image = net.x((net.pick(1, 1, 1, 2), net.pick(16, 23, 32, 37), net.pick(9, 16), net.pick(1, 2)))
    arrays = [net.conv(image, 16)]
    for _ in range(net.rng.integers(1, 7)):
        arrays.append(net.random_layer(arrays[-1], arrays))
    outputs = [net.conv(arrays[-1], 2, 1)]
    net.graph.outputs = outputs + [net.pool(net.pick(*arrays), stride=3) for _ in range(net.pick(0, 0, 1))]
    return net


def inverted_residuals(type_name="q8"):
    """The start of a MobileNetV2."""
    net = Network(type_name)
    x = net.conv(net.depthwise(net.conv(net.x((1, 64, 64, 3)), 16, stride=2)), 8, 1)
    x = net.conv(net.depthwise(net.conv(x, 48, 1), stride=2), 8, 1)
    net.add(ops.Add(), x, net.conv(net.depthwise(net.conv(x, 48, 1)), 8, 1))
    return net

"""A linear layer that multiplies in 8 bits on x86, and takes and gives float32."""

import math
from functools import cache

import torch
from torch.nn import functional

from exprgen.sampling.forward.linear import Linear

_BLOCK = 32  # input channels that are rotated together
_MANY_BLOCKS = 1500  # from here on, oneDNN's faster product makes up for its dearer call
_TRAILER = 8  # bytes
_POINTWISE = [1, 1], [0, 0], [1, 1], 1  # stride, padding, dilation, groups
_PLAIN_OUTPUT: tuple = 1.0, 0, torch.float32, "none", [], ""  # scale, zero point, type, and nothing fused


class Int8Linear:
    """Inputs are centred, scaled by channel and rotated, which spreads their outliers; the weights undo all three."""

    @torch.no_grad()
    def __init__(
        self, weight: torch.Tensor, bias: torch.Tensor | None, samples: torch.Tensor, rotates: bool = True
    ) -> None:
        """`weight` is [outputs, inputs]. `samples` are the layer's inputs along one text, from its first position."""
        weight, bias = weight.float(), None if bias is None else bias.float()
        # The first position has massive activations. The mean must leave them out, and the scales must allow for them.
        mean = samples[1:].mean(0)
        self._gains = (_spread(weight) / _spread(samples - mean)).sqrt()
        self._shifts = -mean * self._gains
        self._bias = weight @ mean if bias is None else weight @ mean + bias
        self.inputs = weight.shape[1]
        self._rotation = _hadamard(math.gcd(weight.shape[1], _BLOCK) if rotates else 1)
        self._packed_rotation = Linear(self._rotation, None, torch.float32, packs=True)
        weight = self._rotated(torch.div(weight, self._gains, out=weight.new_empty(weight.shape)))

        kernel = functional.pad(weight, (0, _TRAILER + weight.shape[1] % 2))  # whole pairs
        scales = _weight_steps(kernel)
        kernel = kernel.div_(scales[:, None]).round_()
        self._sums = kernel.sum(1) * scales
        kernel = kernel.to(torch.int8)[:, : weight.shape[1] + _TRAILER].contiguous()
        self._convolves = _convolution_keeps_its_packing()
        if self._convolves:
            shape = [1, kernel.shape[1], 1, 64]
            packed = torch.ops.onednn.qconv_prepack(kernel[:, :, None, None], scales, 1.0, 0, *_POINTWISE, shape)
        else:
            packed = torch.ops.onednn.qlinear_prepack(kernel, [64, kernel.shape[1]])
        self._operands = 1.0, 0, packed, scales, torch.zeros(len(scales), dtype=torch.int64, device="cpu"), None

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        levels = self.operand(inputs)
        trailer = levels.numpy()[:, -_TRAILER:].copy().view("float32")  # NumPy's views cost less than torch's
        step, lowest = torch.from_numpy(trailer[:, :1]), torch.from_numpy(trailer[:, 1:])
        outputs = self.product(levels)
        return torch.addcmul(self._bias, outputs, step, out=outputs).addcmul_(lowest, self._sums)

    def operand(self, inputs: torch.Tensor) -> torch.Tensor:
        """Each row in 256 levels. Its step and lowest value trail it, and meet weights of zero."""
        rows = self._rotated(torch.addcmul(self._shifts, inputs, self._gains))
        return torch.ops.quantized.embedding_bag_byte_prepack.default(rows)

    def product(self, levels: torch.Tensor) -> torch.Tensor:
        if not self._convolves:
            return torch.ops.onednn.qlinear_pointwise.default(levels, *self._operands, *_PLAIN_OUTPUT)
        rows, width = levels.shape
        # One row of pixels, channels last in memory.
        image = levels.as_strided((1, width, 1, rows), (rows * width, 1, rows * width, width))
        outputs = torch.ops.onednn.qconv_pointwise.default(image, *self._operands, *_POINTWISE, *_PLAIN_OUTPUT)
        return outputs.as_strided((rows, outputs.shape[1]), (outputs.shape[1], 1))

    def _rotated(self, rows: torch.Tensor) -> torch.Tensor:
        if len(self._rotation) == 1:
            return rows
        blocks = rows.reshape(-1, len(self._rotation))
        rotated = self._packed_rotation(blocks) if len(blocks) >= _MANY_BLOCKS else torch.mm(blocks, self._rotation)
        return rotated.view(rows.shape)


def _spread(rows: torch.Tensor) -> torch.Tensor:
    """The norm of each column, with a floor for columns that are zero or nearly so."""
    norms = rows.square().sum(0).sqrt()
    return norms + 0.01 * norms.mean() + 1e-12


def _weight_steps(weight: torch.Tensor) -> torch.Tensor:
    """AVX2 adds the products of neighbours in 16 bits, so each pair's sum, as well as each weight, must fit in 8."""
    pairs = weight[:, ::2] + weight[:, 1::2]
    return torch.maximum(weight.abs().amax(1), pairs.abs_().amax(1)).div(127).clamp(min=1e-20)


@cache
def _hadamard(size: int) -> torch.Tensor:
    matrix = torch.ones(1, 1, dtype=torch.float32, device="cpu")
    while len(matrix) < size:
        matrix = torch.kron(matrix.new_tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)


def _convolution_keeps_its_packing() -> bool:
    """On plain AVX2, oneDNN's int8 matrix product packs the weights in every call, and a 1x1 convolution does not.

    On newer processors it is the convolution that does so, for some numbers of rows, at 100 times the product's cost.
    """
    capabilities = torch.cpu.get_capabilities()
    return not (capabilities["avx512_f"] or capabilities["avx_vnni"])

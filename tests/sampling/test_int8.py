"""The int8 kernel against float32 products."""

import pytest
import torch
from support import needs_avx2

import exprgen
from exprgen.errors import SettingError
from exprgen.sampling.forward.int8 import Int8Linear


@needs_avx2
@pytest.mark.parametrize("convolves", [False, True])
@pytest.mark.parametrize("rows", [1, 5, 200])
@pytest.mark.parametrize("width", [255, 256], ids=["unrotated", "rotated"])
def test_int8_products_neither_saturate_nor_mix_rows(width, rows, convolves, monkeypatch):
    monkeypatch.setattr("exprgen.sampling.forward.int8._convolution_keeps_its_packing", lambda: convolves)
    torch.manual_seed(0)
    weight, bias, inputs = torch.randn(width, 30), torch.randn(30), torch.randn(200, width)
    weight[:, 0], weight[:, 1], inputs[0, 1:], inputs[1] = 1, 0, 3, 0
    inputs[2] *= 1000
    expected = inputs[:rows] @ weight + bias
    errors = (Int8Linear(weight.T, bias, torch.randn(99, width))(inputs[:rows]) - expected).norm(dim=1) / expected.norm(
        dim=1
    )
    assert errors.max() < 0.03


@needs_avx2
@pytest.mark.skipif(torch.cpu.get_capabilities().get("amx_bf16", False), reason="int8 is not tuned for AMX")
def test_int8_weights_are_not_reordered_for_any_number_of_rows(capfd):
    layer = Int8Linear(torch.randn(2304, 768), None, torch.randn(9, 768), rotates=False)
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        for rows in (4, 16, 48, 64, 192, 384):
            layer(torch.randn(rows, 768))
    log = capfd.readouterr().out
    assert log.count(",exec,cpu,") == 6, log


@needs_avx2
@pytest.mark.parametrize("space", ["mkldnn", "onednn", "quantized"])
def test_without_a_private_operator_the_products_are_plain(space, tiny, tiny_folder, monkeypatch):
    task = exprgen.Task(["x"], ["+"])
    expected = tiny.sample(task, 4, seed=0, max_new_tokens=12)
    monkeypatch.setattr(torch.ops, space, object())
    generator = exprgen.load(tiny_folder, notation="infix", device="cpu")
    assert generator.dtype == torch.float32 and generator.runner()
    drawn = generator.sample(task, 4, seed=0, max_new_tokens=12)
    assert [each.text for each in drawn] == [each.text for each in expected]
    with pytest.raises(SettingError, match="int8 operators"):
        exprgen.load(tiny_folder, notation="infix", device="cpu", dtype="int8")

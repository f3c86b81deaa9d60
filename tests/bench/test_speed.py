from argparse import Namespace

import pytest
import speed
from host import host_seconds

from exprgen import Generator
from exprgen.sampling.forward.runner import GPU_STEP_SIZES
from exprgen.tasks.envelopes import Format


def test_a_peer_draws_no_more_than_its_limit_and_repeats_no_work(tiny_adapter, monkeypatch):
    monkeypatch.setattr(speed, "_LEAST_SECONDS", 0)
    for settings in (speed.SETTINGS, speed.UNSHAPED):
        monkeypatch.setitem(settings, "max_new_tokens", 8)
    arguments = Namespace(
        sizes=[8, 40], tasks=2, peer_limit=8, batch_sizes=[8], device="cpu", cuda_graphs=False, overlap=False
    )
    ours = speed.measure_ours(speed.OURS, tiny_adapter, arguments)
    peer = speed.measure_peer("generate", tiny_adapter, arguments)
    assert [row["drawn"] for row in ours] == [8, 8, 40, 40, 20]
    assert [row["work"] for row in peer] == ["n=8, T=0.7", "n=8, T=1.0", "2 tasks x 10, T=1.0"]
    for row in ours + peer:
        assert row["distinct_rate"] <= row["rate"] == pytest.approx(row["drawn"] / row["seconds"])


def test_the_replays_do_not_run_the_model(tiny_model, tokenizer):
    plain, replayed = (Generator(tiny_model, tokenizer, Format()) for _ in range(2))
    host_seconds(replayed, 1, seed=0)
    _, plain.runner().pass_cost, plain.runner().most_rows_with_drafts = GPU_STEP_SIZES
    plain.sample(speed.TASKS[0], 1, seed=0)
    assert replayed.runner().tokens_run == plain.runner().tokens_run

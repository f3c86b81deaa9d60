"""The real engine, offline and as a server, on a tiny model."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from common.served_requests import SLOW_MASKS, bad_constraints, mixed_cases
from common.vllm_clients import Offline, serving
from manual import serving_example
from vllm.exceptions import VLLMValidationError
from vllm.platforms import current_platform

pytestmark = pytest.mark.skipif(not current_platform.device_type, reason="this build of vLLM cannot run here")

OPTIONS = {"max_model_len": 256, "dtype": "float32", "enforce_eager": True, "gpu_memory_utilization": 0.3}
WORDS = "( [a-z]+){3,}!"


def words(**options):
    return {"prompt": "Say:", "max_tokens": 8, "vllm_xargs": {"exprgen_regex": WORDS}} | options


@pytest.fixture(scope="module")
def offline(served_folder):
    """Its cache is so small that long requests push each other out."""
    return Offline(served_folder, **OPTIONS, block_size=32, num_gpu_blocks_override=17, disable_log_stats=False)


@pytest.fixture(scope="module")
def server(served_folder):
    with serving(served_folder, **OPTIONS, served_model_name="HuggingFaceTB/SmolLM2-135M-Instruct") as server:
        yield server


@pytest.mark.parametrize("client", ["offline", "server"])
def test_mixed_requests_are_valid_and_leave_others_alone(client, request):
    client, cases = request.getfixturevalue(client), mixed_cases(40, seed=0)
    plain = {"prompt": "Once upon", "max_tokens": 12, "temperature": 0}
    *answers, beside = client.complete([*(case.for_exprgen() for case in cases), plain])
    assert [beside] == client.complete([plain])
    for case, own in zip(cases, answers, strict=True):
        assert len(own) == case.request.get("n", 1)
        assert all(case.is_valid(each.text) and each.finish_reason == "stop" for each in own)
    assert {each.stop_reason for own in answers for each in own} == {None, "exprgen_closed"}


def test_preempted_requests_stay_valid(offline):
    def preemptions():
        return sum(each.value for each in offline.llm.get_metrics() if each.name == "vllm:num_preemptions")

    before, answers = preemptions(), offline.complete([words(max_tokens=90, n=3, prompt=str(n)) for n in range(4)])
    assert all(re.fullmatch(WORDS, each.text) for own in answers for each in own) and preemptions() > before


def test_a_greedy_text_is_closed_exactly_when_a_larger_budget_changes_it(offline):
    pattern = {"exprgen_regex": "[a-z]{3,20}!"}
    *tight, ample = offline.complete([words(max_tokens=n, temperature=0, vllm_xargs=pattern) for n in range(3, 24)])
    changed = [answer.text != ample[0].text for (answer,) in tight]
    assert [answer.stop_reason == "exprgen_closed" for (answer,) in tight] == changed and len(set(changed)) == 2


def test_the_context_limits_the_budget(offline):
    for max_tokens in (None, 200):
        ((answer,),) = offline.complete([words(prompt=" a" * 250, max_tokens=max_tokens)])
        assert re.fullmatch(WORDS, answer.text) and answer.tokens <= 6
    with pytest.raises(VLLMValidationError, match="a budget of 2 tokens is too small"):
        offline.complete([words(prompt=" a" * 254, max_tokens=None)])


@pytest.mark.parametrize(
    "options",
    [
        {"max_tokens": 2},
        {"stop": ["!"]},
        {"stop_token_ids": [0]},
        {"ignore_eos": True},
        {"min_tokens": 7},
        {"use_beam_search": True},
        {"repetition_penalty": 1e-50},
        {"bad_words": ["a"]},
        {"allowed_token_ids": [1]},
        {"structured_outputs": {"regex": "b"}},
    ],
    ids=str,
)
def test_an_option_that_defeats_the_mask_is_refused(options, server):
    status, body = server.post(words(**options))
    assert status == 400 and body["error"]["message"].startswith("exprgen: ")


def test_the_responses_api_is_refused(server):
    status, body = server.post({"input": "Say:", "vllm_xargs": {"exprgen_regex": WORDS}}, "/v1/responses")
    assert status == 400 and "Responses API" in body["error"]["message"]


def test_the_server_answers_among_bad_constraints_and_aborts(server):
    bad = [words(vllm_xargs=arguments) for arguments in bad_constraints().values()]
    with ThreadPoolExecutor(len(bad)) as pool:
        refusals = pool.map(server.post, bad)
        for _ in range(4):
            connection = server.connect()
            body = json.dumps(words(max_tokens=250, stream=True))
            connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
            assert connection.getresponse().readline().startswith(b"data:")
            connection.close()
            ((answer,),) = server.complete([words()])
            assert re.fullmatch(WORDS, answer.text)
        assert all(status == 400 and "exprgen: " in body["error"]["message"] for status, body in refusals)


def test_a_constraint_whose_masks_are_too_slow_is_an_error(server):
    status, _ = server.post(words(vllm_xargs=SLOW_MASKS, max_tokens=200, n=8))
    assert status == 500 and server.post(words())[0] == 200


def test_the_manuals_examples(offline, server):
    with mock.patch("vllm.LLM", return_value=offline.llm):
        exec(serving_example("from vllm").code, names := {})
    assert isinstance(json.loads(names["output"].text)["age"], int)
    exec(serving_example("from openai").code.replace(":8000", f":{server.port}"), names)
    assert re.fullmatch(r"\d{4}-\d\d-\d\d", names["answer"].message.content)

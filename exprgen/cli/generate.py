"""Complete a prompt under a schema, a regex, a choice or a grammar, with any causal model."""

import json
from argparse import ArgumentParser, Namespace

from exprgen.cli.constraint_options import add_constraint, chosen_constraint
from exprgen.cli.options import add_device, add_sampling
from exprgen.errors import BudgetExceeded, require_count

_BATCH_ROWS = 256  # outputs are printed a batch at a time


def add_arguments(parser: ArgumentParser) -> None:
    add_constraint(parser, required=True)
    parser.add_argument("--model", default="openai-community/gpt2", help="a folder or a Hub id (default: GPT-2)")
    parser.add_argument("--prompt", default="")
    parser.add_argument("--chat", action="store_true", help="put the prompt in the model's chat template")
    parser.add_argument("-n", type=int, default=1, help="how many outputs (default: 1)")
    parser.add_argument(
        "--format", choices=("text", "jsonl"), default="text", help="jsonl keeps each output on one line"
    )
    parser.add_argument(
        "--on-budget",
        choices=("raise", "close"),
        default="raise",
        help="when the budget overrules the model: leave that output out and fail (default), or print it",
    )
    add_sampling(parser)
    add_device(parser)


def run(arguments: Namespace) -> None:
    require_count("n", arguments.n)
    require_count("seed", arguments.seed or 0, 0)
    constraint = chosen_constraint(arguments)  # most faults show here, before a model is fetched
    assert constraint

    import numpy as np
    from tqdm import tqdm

    from exprgen.integrations.generate import generate
    from exprgen.models.devices import pick_device, pick_dtype
    from exprgen.models.loading import load_model, load_tokenizer
    from exprgen.sampling.settings import Settings

    settings = Settings(arguments.temperature, arguments.top_k, arguments.top_p, arguments.max_new_tokens)
    device, tokenizer = pick_device(arguments.device), load_tokenizer(arguments.model)
    prompt = [{"role": "user", "content": arguments.prompt}] if arguments.chat else arguments.prompt
    model_dtype = "float32" if arguments.dtype in (None, "int8") else arguments.dtype
    model = load_model(arguments.model, pick_dtype(model_dtype, device)).to(device)
    rng, left_out = np.random.default_rng(arguments.seed), 0
    for first in tqdm(range(0, arguments.n, _BATCH_ROWS), disable=None, delay=1, unit="batch", leave=False):
        for output in generate(
            model,
            tokenizer,
            [prompt] * min(_BATCH_ROWS, arguments.n - first),
            constraint,
            settings.max_new_tokens,
            on_budget="close",
            seed=int(rng.integers(2**62)),
            dtype="int8" if arguments.dtype == "int8" else None,
            do_sample=True,
            temperature=settings.temperature,
            top_k=settings.top_k or 0,
            top_p=settings.top_p or 1.0,
        ):
            # A pipe does not see the exit status, so a closed text must not reach it unasked.
            if output.closed and arguments.on_budget == "raise":
                left_out += 1
            elif arguments.format == "jsonl":
                print(json.dumps({"text": output, "closed": output.closed}), flush=True)
            else:
                print(output, flush=True)
    if left_out:
        raise BudgetExceeded(
            f"the budget of {settings.max_new_tokens} tokens overruled the model in {left_out} of {arguments.n} "
            "outputs, which are left out; raise --max-new-tokens, or pass --on-budget close to accept such texts"
        )

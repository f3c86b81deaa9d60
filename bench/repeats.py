"""What counted repeats and long lists cost: compiling, and the slowest step of some random walks."""

import gc
import json
import random
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from string import ascii_lowercase

from common.report import prepare_output, print_table, save_results
from transformers import AutoTokenizer

import exprgen
from exprgen.cli.running import Parser, run_command
from exprgen.constraints.constraint import Constraint
from exprgen.models.vocabularies import vocabulary_of

_SPARE_TOKENS = (200, 30, 3, 0)


def _names(count: int) -> list[str]:
    rng = random.Random(0)
    return [f"{''.join(rng.choices(ascii_lowercase, k=rng.randint(4, 12))).title()} {index}" for index in range(count)]


def _record(fields: int) -> str:
    members = ' ", " '.join(f"{json.dumps(f'"field_{index}": ')} STRING" for index in range(fields))
    return f'start: "{{" {members} "}}"\nSTRING: /"[^"]*"/'


# Each makes its input, and is given the function that compiles it.
CASES: dict[str, tuple[Callable[[], object], Callable[..., Constraint]]] = {
    'regex "[^"]{0,5000}"': (lambda: '"[^"]{0,5000}"', exprgen.regex),
    r"regex \w{1,255}": (lambda: r"\w{1,255}", exprgen.regex),
    "choice of 50,000": (lambda: _names(50_000), exprgen.choice),
    "schema, maxLength 5,000": (lambda: {"type": "string", "maxLength": 5000}, exprgen.json_schema),
    "schema, enum of 50,000": (lambda: {"enum": _names(50_000)}, exprgen.json_schema),
    'Lark /"[^"]{0,5000}"/': (lambda: 'start: /"[^"]{0,5000}"/', exprgen.cfg),
    r"Lark /\w{1,255}/": (lambda: r"start: /\w{1,255}/", exprgen.cfg),
    "Lark, 50,000 alternatives": (lambda: "start: " + "|".join(map(json.dumps, _names(50_000))), exprgen.cfg),
    "Lark, record of 100 fields": (lambda: _record(100), exprgen.cfg),
}


def measure(name: str, model: str) -> dict[str, float]:
    """In milliseconds. The vocabulary has been read before, and nothing else has."""
    tokenizer, rng = AutoTokenizer.from_pretrained(model), random.Random(0)
    exprgen.Matcher(exprgen.choice(["a"]), tokenizer).allowed()
    make, compile_it = CASES[name]
    source = make()
    gc.collect()  # or a pass over all that was imported would fall within some step
    start = time.perf_counter()
    constraint = compile_it(source)
    least = constraint.guide(vocabulary_of(tokenizer)).least_budget()
    compiling, steps = time.perf_counter() - start, []
    for spare in _SPARE_TOKENS:
        matcher = exprgen.Matcher(constraint, tokenizer, least + spare)
        while not matcher.finished:
            start = time.perf_counter()
            allowed = matcher.allowed()
            matcher.advance(allowed[rng.randrange(len(allowed))])
            steps.append(time.perf_counter() - start)
    return {"compile": compiling * 1e3, "mean step": sum(steps) / len(steps) * 1e3, "slowest step": max(steps) * 1e3}


def main(arguments: Namespace) -> None:
    prepare_output(arguments.out)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        results = {name: pool.submit(measure, name, arguments.model).result() for name in CASES}
    rows = ([name, *(f"{value:,.1f}" for value in times.values())] for name, times in results.items())
    print_table(["constraint", "compile, ms", "mean step", "slowest step"], rows)
    save_results(arguments, results, "repeats")


if __name__ == "__main__":
    parser = Parser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for its tokenizer")
    parser.add_argument("--out", type=Path, metavar="DIR")
    run_command(lambda: main(parser.parse()))

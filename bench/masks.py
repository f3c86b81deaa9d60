"""The cost of a whole processor call, ours beside the peers', on the same token sequences."""

import gc
import json
import random
import re
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from common.peers import PEERS, installed_peers
from common.protocol import TASKS, varied_tasks
from common.report import peak_memory, prepare_output, print_table, save_results

import exprgen
from exprgen.cli.running import Parser, run_command
from exprgen.constraints.grammars.lark_grammar import read_grammar
from exprgen.engine.automaton import MAX_CACHED_BYTES, MAX_CACHED_ENTRIES, Automaton
from exprgen.errors import one_line
from exprgen.generator import Generator
from exprgen.integrations.running_call import Processor
from exprgen.models.interfaces import Model, Tokenizer
from exprgen.models.vocabularies import vocabulary_of
from exprgen.tasks.narrowing import TaskGrammar, narrow

_STEPS = 24
_GIVE_UP_MICROSECONDS = 50_000
_WORDS = "name city total price order user item count value date status region amount label score note".split()  # noqa: SIM905


class Ours:
    def __init__(self, _: Model, tokenizer: Tokenizer) -> None:
        self._vocabulary = vocabulary_of(tokenizer)

    def compile(self, grammar: str | TaskGrammar) -> Automaton:
        return Automaton(read_grammar(grammar if isinstance(grammar, str) else grammar.lark()), self._vocabulary)

    def processor(self, rows: Sequence[Automaton], budget: int = 256) -> Processor:
        return exprgen.GrammarLogitsProcessor.following(rows[:1], budget)


def expression(rng: random.Random, depth: int = 0) -> str:
    if depth > 1 and rng.random() < 0.6:
        return rng.choice(["x_1", "x_2", "C"])
    inner = expression(rng, depth + 1)
    return (
        f"{rng.choice(['sin', 'cos', ''])}({inner})"
        if rng.random() < 0.4
        else inner + rng.choice([" + ", " - ", "*"]) + expression(rng, depth + 1)
    )


def json_value(rng: random.Random, depth: int = 0) -> Any:
    if depth == 0 or rng.random() < 0.2:
        return {rng.choice(_WORDS): json_value(rng, depth + 1) for _ in range(3)}
    return rng.choice([" ".join(rng.sample(_WORDS, 5))] * 3 + [rng.randint(1, 999), [True, rng.choice(_WORDS)]])


def sql(rng: random.Random) -> str:
    a, b, c, d, table = (f"{word}_{rng.choice(_WORDS)}" for word in rng.sample(_WORDS[:4] + _WORDS[5:], 5))
    columns = rng.choice([f"{a}, {b}", "*", f"SUM({a}) AS {b}", f"{a} * {rng.randint(1, 99)}"])
    condition = rng.choice(
        [f"{c} > {rng.randint(1, 999)}", f"{c} = '{rng.choice(_WORDS)}'", f"{c} IN (1, 2)", f"{c} IS NOT NULL"]
    )
    return f"SELECT {columns} FROM {table} WHERE {condition} AND {d} < 5 GROUP BY {a} ORDER BY {b} DESC LIMIT 10"


def without_priorities(grammar: str) -> str:
    """The peers refuse priorities, lazy quantifiers and empty alternatives in terminals."""
    grammar = re.sub(r"(?m)^(\w+)\.\d+:", r"\1:", grammar).replace(")*?/", ")*/").replace('"OUTER"i? |', '"OUTER"i |')
    return grammar.replace("%import common.SQL_COMMENT", r"SQL_COMMENT: /--[^\n]*/")


def replay(processor: Processor, rows: list[list[int]], width: int) -> list[float]:
    """Microseconds for each row, step by step."""
    ids, clean, times = torch.tensor([[13, *row] for row in rows]), torch.randn(len(rows), width), []
    scores = clean.clone()
    for step in range(1, ids.shape[1]):
        scores.copy_(clean)
        start = time.perf_counter()
        masked = processor(ids[:, :step], scores)
        times.append((time.perf_counter() - start) / len(rows) * 1e6)
        if step == _STEPS // 2 and statistics.median(times) > _GIVE_UP_MICROSECONDS:
            raise ValueError(f"stopped early, at {statistics.median(times) / 1e3:.0f} ms a row")
        if not masked.gather(1, ids[:, step, None]).isfinite().all() or masked.isfinite().all():
            raise ValueError("it masks a valid token, or nothing at all")
    return times


def compare(
    name: str, grammar: str | TaskGrammar, write: Callable[[random.Random], str], generator: Generator, sizes: list[int]
) -> list[dict[str, Any]]:
    rng, rows = random.Random(0), list[list[int]]()
    while len(rows) < max(*sizes, 16):
        if len(tokens := generator.tokenizer.encode(write(rng))) > _STEPS:
            rows.append(tokens[:_STEPS])
    results = []
    for engine_name, make in {"exprgen": Ours, **{peer: PEERS[peer] for peer in installed_peers()}}.items():
        result: dict[str, Any] = {"grammar": name, "engine": engine_name}
        try:
            for size in sizes:
                engine, width = make(generator.model, generator.tokenizer), generator.model.config.vocab_size
                warm_up = engine.processor([engine.compile('start: "a"+')] * size)  # kernels compile here
                replay(warm_up, [[64] * 3] * size, width)
                gc.collect()  # or a pass over all of torch's objects, 0.2 s, lands in one engine's time by chance
                start = time.perf_counter()
                compiled = engine.compile(
                    without_priorities(str(grammar)) if name == "SQL" and engine_name != "exprgen" else grammar
                )
                result["compile_ms"] = (time.perf_counter() - start) * 1e3
                batches = [rows[first : first + size] for first in range(0, max(size, 16) - size + 1, size)]
                for visit in ("first", "again"):
                    result[f"{visit} {size}"] = statistics.mean(
                        statistics.mean(replay(engine.processor([compiled] * size), batch, width)) for batch in batches
                    )
        except (ValueError, RuntimeError, AssertionError) as error:
            result = {"grammar": name, "engine": engine_name, "failed": one_line(error)[:100]}
        results.append(result)
    return results


def endurance(generator: Generator, generations: int) -> dict[str, Any]:
    ours, tokenizer = Ours(None, generator.tokenizer), generator.tokenizer
    compile_times = []
    for task in varied_tasks(50):
        start = time.perf_counter()
        generator.logits_processor(task, 128)
        compile_times.append((time.perf_counter() - start) * 1e3)

    automaton = ours.compile(narrow(TASKS[0], generator.format))
    row = tokenizer.encode(' "') + tokenizer.encode("sin(") * 500
    times = replay(ours.processor([automaton], 10_000), [row], len(tokenizer))

    rng, entries, cached = random.Random(0), 0, 0
    peak_memory()
    for _ in range(generations):
        state = automaton.start
        for remaining in range(24, 0, -1):
            tokens = automaton.allowed(state, remaining).tokens
            state = automaton.advance(state, tokens.item(rng.randrange(len(tokens))))
        entries, cached = max(entries, automaton.cached_entries), max(cached, automaton.cached_bytes)
    return {
        "a new task, median ms": statistics.median(compile_times),
        "µs a token, tokens 50 to 150": statistics.median(times[50:150]),
        "µs a token, tokens 900 to 1000 (depth 500)": statistics.median(times[-100:]),
        f"most cache entries in {generations} generations (cap {MAX_CACHED_ENTRIES})": entries,
        f"most cached MiB (cap {MAX_CACHED_BYTES >> 20})": cached / 2**20,
        "peak GB, with the model": peak_memory(),
    }


def main(arguments: Namespace) -> None:
    prepare_output(arguments.out)
    generator = exprgen.load(device="cpu")
    cases: dict[str, tuple[str | TaskGrammar, Callable]] = {
        "expression": (narrow(TASKS[0], generator.format), lambda rng: f' "{expression(rng)}')
    }
    if outlines := find_spec("outlines"):
        text = (Path(str(outlines.origin)).parent / "grammars" / "json.lark").read_text(encoding="utf-8")
        cases["JSON"] = text, lambda rng: json.dumps(json_value(rng))
    if arguments.sql:
        cases["SQL"] = arguments.sql.read_text(encoding="utf-8"), sql
    results = [row for name, case in cases.items() for row in compare(name, *case, generator, arguments.batch_sizes)]
    columns = ["compile_ms", *(f"{visit} {size}" for size in arguments.batch_sizes for visit in ("first", "again"))]
    print("Microseconds a row for the first visit and a repeated one, by batch size.")
    rows = (
        [row["grammar"], row["engine"], *(f"{row[name]:.0f}" for name in columns)]
        for row in results
        if "failed" not in row
    )
    print_table(["grammar", "engine", "compile ms", *columns[1:]], rows, labels=2)
    for row in results:
        if "failed" in row:
            print(f"{row['engine']} fails on {row['grammar']}: {row['failed']}")
    lasting = endurance(generator, arguments.generations)
    print_table(["exprgen", ""], ([name, f"{value:,.1f}"] for name, value in lasting.items()))
    save_results(arguments, {"calls": results, "endurance": lasting}, "masks")


if __name__ == "__main__":
    parser = Parser(description=__doc__)
    parser.add_argument("--sql", type=Path, metavar="FILE", help="sql.lark of the syncode package")
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[1, 64, 256])
    parser.add_argument("--generations", type=int, default=100_000)
    parser.add_argument("--out", type=Path, metavar="DIR")
    run_command(lambda: main(parser.parse()))

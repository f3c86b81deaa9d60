"""Structured outputs a second from a chat model: exprgen beside generate() with peers, llama.cpp and vLLM."""

import shutil
import statistics
import sys
import time
from argparse import ArgumentTypeError, Namespace
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import lark
import psutil
from common.held_out import HELD_OUT
from common.peers import installed_peers
from common.report import peak_memory, prepare_output, print_table, save_results
from common.text_decoders import DECODERS, FLOAT32, INT8, LLAMA, LLGUIDANCE, PROCESSOR, VLLM, XGRAMMAR, open_decoder
from common.workloads import BATCH, DRAWS, LONG, RECORD, SINGLE, WARM_UP, WORKS, Call, plan
from transformers import AutoTokenizer

from exprgen.cli.running import Parser, run_command, tell
from exprgen.errors import SettingError

SCENARIOS = {"record": RECORD, "held-out": HELD_OUT}
_IN_GENERATE = (PROCESSOR, XGRAMMAR, LLGUIDANCE)
_RIVALS = {
    "best generate() peer": (XGRAMMAR, LLGUIDANCE),
    LLAMA: (LLAMA,),
    "best peer": (XGRAMMAR, LLGUIDANCE, LLAMA, VLLM),
}
Row = dict[str, Any]


def measure(name: str, grammar: str, calls: dict[str, list[Call]], arguments: Namespace) -> list[Row]:
    """A row for each work. Its rate is the median over the work's calls."""
    rows = []
    with open_decoder(name, SCENARIOS[grammar], arguments) as (decode, pid):
        start = time.perf_counter()
        decode(*calls[WARM_UP])
        warm_up = time.perf_counter() - start
        for work in _works(name, arguments):
            answers, rates = [], []
            _peak_of_family(pid)
            for call in calls[work]:
                start = time.perf_counter()
                answers += (outputs := decode(call))
                rates.append(len(outputs) / (time.perf_counter() - start))
            rows.append(
                {
                    "work": work,
                    "decoder": name,
                    "rate": statistics.median(rates),
                    "tokens": statistics.mean(answer.tokens for answer in answers),
                    "peak_gb": _peak_of_family(pid),
                    "warm_up": warm_up,
                    "texts": [answer.text for answer in answers],
                }
            )
    return rows


def _works(name: str, arguments: Namespace) -> list[str]:
    return [work for work in WORKS if work in arguments.work and not (work == LONG and name in (LLAMA, VLLM))]


def _peak_of_family(pid: int) -> float:
    return peak_memory(pid) + sum(peak_memory(child.pid) for child in psutil.Process(pid).children(recursive=True))


def judge(rows: list[Row], grammar: str) -> None:
    """Adds the share that Lark accepts and, for greedy work, the share equal to the first generate() row's texts."""
    parser = lark.Lark(SCENARIOS[grammar].lark)

    def parses(text: str) -> bool:
        try:
            parser.parse(text)
        except lark.UnexpectedInput:
            return False
        return True

    for row in rows:
        row["valid"] = statistics.fmean(map(parses, row["texts"]))
        references = [other for other in rows if other["work"] == row["work"] and other["decoder"] in _IN_GENERATE]
        if references and row["work"] != DRAWS:
            row["same"] = statistics.fmean(a == b for a, b in zip(row["texts"], references[0]["texts"], strict=True))


def leads(rows: list[Row]) -> list[list[str]]:
    """Our rates over those of each group of rivals, with the name of the group's fastest."""

    def lead(ours: Row, rivals: tuple[str, ...]) -> str:
        rates = {row["decoder"]: row["rate"] for row in rows if row["work"] == ours["work"]}
        best = max(rates.keys() & rivals, key=rates.__getitem__, default=None)
        return f"{ours['rate'] / rates[best]:.2f}" + (f" ({best})" if len(rivals) > 1 else "") if best else ""

    return [
        [row["work"], row["decoder"], *(lead(row, rivals) for rivals in _RIVALS.values())]
        for row in rows
        if row["decoder"] in (FLOAT32, INT8)
    ]


def _print(title: str, rows: list[Row]) -> None:
    print(f"{title}: 'same' compares greedy texts with those of the first of {', '.join(_IN_GENERATE)}.")
    print_table(
        [
            "work",
            "decoder",
            "outputs",
            "outputs/s",
            "seconds",
            "valid",
            "tokens",
            "distinct",
            "same",
            "peak GB",
            "warm-up s",
        ],
        (
            [row["work"], row["decoder"], len(row["texts"]), f"{row['rate']:.2f}"]
            + [f"{(1 if row['work'] == SINGLE else len(row['texts'])) / row['rate']:.2f}"]
            + [f"{row['valid']:.1%}", f"{row['tokens']:.1f}", len(set(row["texts"]))]
            + [f"{row['same']:.0%}" if "same" in row else ""]
            + [f"{row['peak_gb']:.2f}", f"{row['warm_up']:.1f}"]
            for row in rows
        ),
        labels=2,
    )
    print_table(["work", "rate of", *(f"over {rivals}" for rivals in _RIVALS)], leads(rows), labels=2)


def _decoders(arguments: Namespace) -> list[str]:
    present = {name: name in installed_peers() for name in (XGRAMMAR, LLGUIDANCE)}
    present |= {LLAMA: bool(arguments.llama_server and find_spec("gguf")), VLLM: bool(arguments.vllm_python)}
    wanted = [name for name in DECODERS if name in (arguments.only or DECODERS) and _works(name, arguments)]
    if missing := ", ".join(name for name in wanted if not present.get(name, True)):
        if arguments.only:
            raise SettingError(f"not installed: {missing}")
        tell(f"not installed, so left out: {missing}")
    return [name for name in wanted if present.get(name, True)]


def main(arguments: Namespace) -> None:
    prepare_output(arguments.out)
    names, tokenizer, results = _decoders(arguments), AutoTokenizer.from_pretrained(arguments.model), {}
    sizes = {WARM_UP: arguments.warm_up, SINGLE: arguments.singles, BATCH: arguments.prompts, DRAWS: arguments.draws}
    for grammar in arguments.grammar:
        calls, rows = plan(SCENARIOS[grammar], tokenizer, sizes), []
        for name in names:
            tell(f"measuring {name} on {grammar}")
            # A new process, so that no memory, thread or cache is left from the decoder before.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                rows += pool.submit(measure, name, grammar, calls, arguments).result()
        judge(rows, grammar)
        results[grammar] = sorted(rows, key=lambda row: WORKS.index(row["work"]))
        _print(f"{arguments.model}, {grammar}", results[grammar])
        save_results(arguments, results, "structured")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError("must be 1 or more")
    return int(text)


def command_line() -> Parser:
    parser = Parser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--grammar", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--only", nargs="+", choices=DECODERS, help="by default, all that are installed")
    parser.add_argument("--work", nargs="+", choices=WORKS, default=[SINGLE, BATCH, DRAWS])
    parser.add_argument("--singles", type=positive, default=8, help="greedy calls with one prompt each")
    parser.add_argument("--prompts", type=positive, default=64, help="prompts in the one greedy call of 'batch'")
    parser.add_argument("--draws", type=positive, default=200, help="samples of one prompt")
    parser.add_argument("--warm-up", type=positive, default=16, help="prompts in the untimed first call")
    parser.add_argument("--batch-size", type=positive, default=100, help="the most rows in one generate() call")
    parser.add_argument("--slots", type=positive, default=16, help="outputs that llama.cpp writes at a time")
    parser.add_argument("--llama-server", default=shutil.which("llama-server"), help="the program, if not on PATH")
    parser.add_argument(
        "--vllm-python", default=find_spec("vllm") and sys.executable, help="the interpreter, if not this one"
    )
    parser.add_argument("--device")
    parser.add_argument("--out", type=Path, metavar="DIR")
    return parser


if __name__ == "__main__":
    run_command(lambda: main(command_line().parse()))

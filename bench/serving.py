"""vLLM with exprgen's plug-in beside its own back end, offline and as a server. Run it where both are installed."""

import statistics
import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from common.report import prepare_output, print_table, save_results
from common.served_requests import SLOW_MASKS, Case, bad_constraints, mixed_cases
from common.vllm_clients import Offline, Server, serving

from exprgen.cli.running import Parser, run_command, tell
from exprgen.models.devices import pick_device

_BACK_ENDS = {"exprgen": Case.for_exprgen, "vLLM's own": Case.for_vllm}
Row = dict[str, Any]


def compare(client: Offline | Server, arguments: Namespace) -> list[Row]:
    """Each round has new requests. The back ends take turns to go first, since the second finds the prompts cached."""
    totals = {name: dict.fromkeys(("outputs", "valid", "closed", "tokens", "seconds"), 0.0) for name in _BACK_ENDS}
    for spelt in _BACK_ENDS.values():
        client.complete(list(map(spelt, mixed_cases(20, seed=-1))))
    for number in range(arguments.rounds):
        cases = mixed_cases(arguments.requests, seed=number + 2)
        for name in sorted(_BACK_ENDS, reverse=number % 2 == 1):
            start = time.perf_counter()
            answers = client.complete(list(map(_BACK_ENDS[name], cases)))
            totals[name]["seconds"] += (seconds := time.perf_counter() - start)
            tell(f"round {number + 1}, {name}: {seconds:.1f} s")
            for case, own in zip(cases, answers, strict=True):
                for answer in own:
                    counts = 1, case.is_valid(answer.text), answer.stop_reason == "exprgen_closed", answer.tokens
                    for key, count in zip(totals[name], counts, strict=False):
                        totals[name][key] += count
    return [{"interface": type(client).__name__.lower(), "back_end": name, **total} for name, total in totals.items()]


def withstand(server: Server) -> Row:
    """Sends all the bad constraints at once, and ordinary requests one after another until they are answered."""
    ordinary = mixed_cases(3, seed=0)[2]

    def timed(request: dict[str, Any]) -> Row:
        start = time.perf_counter()
        status, body = server.post(request)
        text = body["choices"][0]["text"] if status == 200 else body["error"]["message"]
        return {"status": status, "seconds": time.perf_counter() - start, "text": text}

    quiet, busy = [timed(ordinary.for_exprgen()) for _ in range(10)], list[Row]()
    with ThreadPoolExecutor(len(bad := bad_constraints() | {"slow masks": SLOW_MASKS})) as pool:
        sent = {name: pool.submit(timed, {"prompt": "a", "max_tokens": 200, "vllm_xargs": bad[name]}) for name in bad}
        while not busy or not all(each.done() for each in sent.values()):
            busy.append(timed(ordinary.for_exprgen()))
    assert all(ordinary.is_valid(each["text"]) for each in quiet + busy)
    return {"bad": {name: each.result() for name, each in sent.items()}, "quiet": quiet, "busy": busy}


def _print(rows: list[Row], bad: Row) -> None:
    print_table(
        ["interface", "back end", "outputs", "valid", "closed", "outputs/s", "valid/s", "tokens/s"],
        (
            [row["interface"], row["back_end"], int(row["outputs"])]
            + [f"{row[key] / row['outputs']:.1%}" for key in ("valid", "closed")]
            + [f"{row[key] / row['seconds']:.2f}" for key in ("outputs", "valid", "tokens")]
            for row in rows
        ),
        labels=2,
    )
    print_table(
        ["bad constraint", "answer", "status", "seconds"],
        (
            [name, repr(each["text"][:80]), each["status"], f"{each['seconds']:.2f}"]
            for name, each in bad["bad"].items()
        ),
        labels=2,
    )
    for name, label in (("quiet", "alone"), ("busy", "meanwhile")):
        seconds = [each["seconds"] for each in bad[name]]
        print(f"{len(seconds)} requests {label}: median {statistics.median(seconds):.2f} s, most {max(seconds):.2f} s")


def main(arguments: Namespace) -> None:
    prepare_output(arguments.out)
    options: dict[str, Any] = {"max_model_len": 512, "generation_config": "vllm"}
    if pick_device(None).type == "cpu":
        options |= {"dtype": "float32", "enforce_eager": True}
    with serving(arguments.model, **options) as server:
        rows, bad = compare(server, arguments), withstand(server)
    rows += compare(Offline(arguments.model, **options), arguments)
    _print(rows, bad)
    save_results(arguments, {"rates": rows, **bad}, "serving")


if __name__ == "__main__":
    parser = Parser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--requests", type=int, default=200, help="in each round")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--out", type=Path, metavar="DIR")
    run_command(lambda: main(parser.parse()))

"""How far int8 and bfloat16 move the sampled distribution from that of transformers in float32."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import torch
from common.decoders import tuned_runner
from common.protocol import TASKS, varied_tasks
from common.report import prepare_output, print_table, save_results

import exprgen
from exprgen.cli.running import Parser, run_command
from exprgen.errors import ModelError
from exprgen.generator import Generator
from exprgen.models.interfaces import Model, Tokenizer
from exprgen.models.loading import load_model, load_tokenizer
from exprgen.sampling.forward.keeper import RunnerKeeper

_DTYPES = {"int8": torch.int8, "bfloat16": torch.bfloat16}
_QUESTIONS = (
    "Why is the sky blue?",
    "Write a short poem about a lighthouse.",
    "Describe a made-up employee as a JSON object.",
    "List three rivers and their lengths in JSON.",
    "How do I reverse a string in JavaScript?",
    "What should I pack for a week in Iceland?",
    "Translate 'the train leaves at noon' into French, and explain each word.",
    "A shirt costs 24 dollars after a discount of a fifth. What did it cost before?",
)


@torch.inference_mode()
def divergence(generator: Generator, samples: list[exprgen.Sample]) -> float:
    """Nats a token, from the float32 transformers model with the processor to our forward pass, along sampled texts."""
    runner, total, count = tuned_runner(generator), 0.0, 0
    for sample in samples:
        prompt = generator.tokenizer.encode(generator.prompt(sample.task))
        ids = torch.tensor([prompt + sample.token_ids[:-1]], device=generator.model.device)
        (hidden,) = runner.read(ids.tolist())
        ours = runner.logits(hidden, np.arange(len(prompt) - 1, len(hidden)), np.arange(len(generator.tokenizer))).cpu()
        exact, processor = (
            generator.model(ids).logits[0, len(prompt) - 1 :].cpu(),
            generator.logits_processor(sample.task, 128),
        )
        for index, row in enumerate(exact):
            masked = processor(ids[:, : len(prompt) + index], row[None])[0]
            p, q = (scores[masked.isfinite()].double().log_softmax(0) for scores in (masked, ours[index]))
            total, count = total + float((p.exp() * (p - q)).sum()), count + 1
    return total / count


def chat_answers(model: Model, tokenizer: Tokenizer) -> list[tuple[list[int], list[int]]]:
    """The tokens of each question, and of an answer that the model drew in float32."""
    chats = [[{"role": "user", "content": question}] for question in _QUESTIONS]
    answers = exprgen.generate(model, tokenizer, chats, "start: /.+/s", 96, on_budget="close", do_sample=True, seed=0)
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    return [(prompt, answer.token_ids) for prompt, answer in zip(prompts, answers, strict=True)]


@torch.inference_mode()
def chat_divergence(
    model: Model, tokenizer: Tokenizer, dtype: torch.dtype, texts: list[tuple[list[int], list[int]]]
) -> float:
    """Nats a token over the whole vocabulary, along the answers."""
    if (runner := (keeper := RunnerKeeper()).current(model, tokenizer, dtype)) is None:
        raise ModelError(f"exprgen's own loop does not serve this model: {keeper.obstacle}")
    steps = []
    for prompt, answer in texts:
        ids = prompt + answer[:-1]
        q = runner.logits(runner.read([ids])[0], np.arange(len(prompt) - 1, len(ids)), None).log_softmax(1)
        p = model(torch.tensor([ids])).logits[0, len(prompt) - 1 :].log_softmax(1)
        steps.append((p.exp() * (p - q)).sum(1))
    return float(torch.cat(steps).mean())


def main(arguments: Namespace) -> None:
    prepare_output(arguments.out)
    rows = []
    for name in arguments.model:
        exact = exprgen.load(name, device="cpu", dtype="float32")
        for label in arguments.dtype:
            generator = Generator(exact.model, exact.tokenizer, exact.format, _DTYPES[label])
            samples = generator.sample(TASKS + varied_tasks(12), arguments.n, seed=0)
            gaps = (exact.log_prob(samples) - torch.tensor([sample.logprob for sample in samples])).abs()
            figures = {"mean_gap": float(gaps.mean()), "worst_gap": float(gaps.max())}
            rows.append({"model": name, "dtype": label, "kl": divergence(generator, samples[::8]), **figures})
    for name in arguments.chat_model:
        model, tokenizer = load_model(name), load_tokenizer(name)
        texts = chat_answers(model, tokenizer)
        for label in arguments.dtype:
            rows.append({"model": name, "dtype": label, "kl": chat_divergence(model, tokenizer, _DTYPES[label], texts)})
    print_table(
        ["model", "precision", "KL, nats a token", "mean gap in logprob", "worst gap"],
        (
            [row["model"], row["dtype"], f"{row['kl']:.5f}"]
            + [f"{row[key]:.3f}" if key in row else "" for key in ("mean_gap", "worst_gap")]
            for row in rows
        ),
        labels=2,
    )
    save_results(arguments, rows, "precision")


if __name__ == "__main__":
    parser = Parser(description=__doc__)
    parser.add_argument("--model", nargs="*", default=["exp-a"], help="expression models")
    parser.add_argument("--chat-model", nargs="*", default=["HuggingFaceTB/SmolLM2-135M-Instruct"])
    parser.add_argument("--dtype", nargs="+", choices=_DTYPES, default=["int8"])
    parser.add_argument("-n", type=int, default=25, help="samples for each of 16 tasks")
    parser.add_argument("--out", type=Path, metavar="DIR")
    run_command(lambda: main(parser.parse()))

"""vLLM's offline engine, answering one JSON line with another. It may run in an environment without exprgen."""

import json
import os
import sys


def main() -> None:
    # vLLM logs to standard output, so the answers keep the original to themselves.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    from vllm import LLM, SamplingParams
    from vllm.sampling_params import StructuredOutputsParams

    engine = LLM(**json.loads(sys.argv[1]))
    print(json.dumps("ready"), file=answers, flush=True)
    for request in map(json.loads, sys.stdin):
        grammar = StructuredOutputsParams(grammar=request["grammar"])
        settings = SamplingParams(structured_outputs=grammar, detokenize=False, **request["settings"])
        prompts = [{"prompt_token_ids": tokens} for tokens in request["prompts"]]
        results = engine.generate(prompts, settings, use_tqdm=False)
        tokens = [list(output.token_ids) for result in results for output in result.outputs]
        print(json.dumps(tokens), file=answers, flush=True)


if __name__ == "__main__":
    main()

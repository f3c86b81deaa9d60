"""The code blocks of the manual."""

import re
from typing import NamedTuple

from support import ROOT

SAMPLED = "One run printed:"  # stands above output that depends on the processor's precision


class Example(NamedTuple):
    language: str
    code: str
    output: str | None = None  # what it prints on every machine


def examples(page):
    """A text block is no example: it shows the output of the block before it."""
    found, text = [], page.read_text(encoding="utf-8")
    for line_above, language, body in re.findall(r"^(?:(.*)\n\n)?```(\w*)\n((?s:.*?))^```", text, re.MULTILINE):
        if language != "text":
            found.append(Example(language, body))
        elif line_above != SAMPLED:
            found[-1] = found[-1]._replace(output=body)
    return found


def serving_example(marker):
    (example,) = [each for each in examples(ROOT / "docs" / "serving.md") if marker in each.code]
    return example

"""Another library's error as the cause in one of ours."""

import textwrap

_LONGEST_CAUSE = 400


def one_line(error: BaseException | str) -> str:
    """The whole message, since its first line is often just a heading. A very long one loses its end."""
    lines = [line for line in str(error).splitlines() if line.strip() != "^"]  # a pointer to the line above
    return textwrap.shorten(" ".join(lines), _LONGEST_CAUSE, placeholder=" ...") or type(error).__name__

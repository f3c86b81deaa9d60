"""Train a LoRA adapter. The same as `exprgen train`; see --help."""

import sys

from exprgen.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])

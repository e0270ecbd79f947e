"""Write a random-weight ACE-Step 1.5 checkpoint with the real dimensions, in the official layout.

Time and memory do not depend on the weights' values, so it stands in for the real model in benchmarks.
"""

import argparse
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for acestep-v15-base and its siblings")
    parser.add_argument("--layers", type=int, help="the decoder's depth, and the encoders' at most (default: 24)")
    arguments = parser.parse_args()
    if arguments.layers is not None and arguments.layers < 1:
        parser.error("--layers must be at least 1")
    if arguments.out.exists() and (arguments.out.is_file() or any(arguments.out.iterdir())):
        parser.error(f"{arguments.out} is not an empty folder, and real weights there would be lost; choose another")

    from acestep_size import true_size

    from woodshed_trainer.families.acestep.synthetic import write_checkpoint

    print(write_checkpoint(arguments.out, true_size(arguments.layers)))


if __name__ == "__main__":
    main()

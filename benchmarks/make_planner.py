"""Write a random-weight planner with the 1.7B's dimensions, and a tokenizer as large as the real one."""

import argparse
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder to create")
    parser.add_argument("--layers", type=int, choices=range(1, 29), metavar="N", help="its depth (default: 28)")
    arguments = parser.parse_args()
    if arguments.out.exists():
        parser.error(f"{arguments.out} exists, and real weights there would be lost; choose another")

    from planner_weights import true_size, write_planner

    print(write_planner(arguments.out, true_size(arguments.layers)))


if __name__ == "__main__":
    main()

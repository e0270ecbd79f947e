"""Write a Stable Audio 3 checkpoint of random weights, at the small model's true size, in the official layout."""

import argparse
from pathlib import Path

from stable_audio_weights import Dimensions, write_checkpoint


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the model folder to create")
    parser.add_argument(
        "--layers", type=int, default=Dimensions.depth, help="transformer blocks; the real model has 20"
    )
    args = parser.parse_args()
    if args.layers < 1 or (args.out.exists() and (args.out.is_file() or any(args.out.iterdir()))):
        parser.error("give at least one layer, and a folder that is new or empty")
    print(write_checkpoint(args.out, Dimensions(depth=args.layers)))


if __name__ == "__main__":
    main()

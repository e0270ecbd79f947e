"""The trainer on its own, from any directory: python train.py DATA --out RUN [settings], or --spec FILE."""

import runpy
from pathlib import Path

if __name__ == "__main__":
    runpy.run_path(str(Path(__file__).resolve().parent / "woodshed_trainer" / "__main__.py"), run_name="__main__")

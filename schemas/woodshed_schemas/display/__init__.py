"""How things are shown and typed: sizes, times, charts, flags and descriptions."""

from pathlib import Path

FOLDER = Path(__file__).parent  # of look.css and chart.html, for a template loader

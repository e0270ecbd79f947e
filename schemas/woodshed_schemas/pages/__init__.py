"""What the trainer's pages and the host's studio share, so that they look like one product."""

from pathlib import Path

FOLDER = Path(__file__).parent  # of look.css and chart.html, for a template loader

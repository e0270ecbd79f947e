"""This machine and this process. This file imports nothing, so a scan loads no torch."""

"""What runs share on disk: the cache and downloaded models. This file imports nothing, so a scan loads no torch."""

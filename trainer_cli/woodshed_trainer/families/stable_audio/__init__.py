"""Stable Audio 3. A clip is [frames, channels] inside, and [channels, frames] in files that others read."""

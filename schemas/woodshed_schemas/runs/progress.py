"""One fraction for a whole job, for a bar. Its parts are fixed, since the times are unknown until training begins."""

# Where each phase before the steps begins and ends. Loading comes at several points, so it has no part of its own.
_PREPARATION = {"scan": (0.0, 0.01), "download": (0.01, 0.04), "listen": (0.04, 0.06), "encode": (0.06, 0.1)}
_STEPS = (0.1, 0.99)  # The rest is the export and its check, so only a job that is done shows 1.


def _within(part: tuple[float, float], done: int, total: int) -> float:
    begin, end = part
    return round(begin + (end - begin) * min(max(done / total, 0), 1), 6)


def after_phase(phase: str, done: int, total: int) -> float:
    return _within(_PREPARATION[phase], done, total) if phase in _PREPARATION and total else 0.0


def after_steps(done: int, total: int) -> float:
    return _within(_STEPS, done, total) if done and total else 0.0

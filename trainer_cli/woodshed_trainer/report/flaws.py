"""What the verdict says of the flaws that a family found in its previews."""

from woodshed_schemas.messages import setting

from ..state.history import Account


def flaw_findings(account: Account, kept_step: int | None) -> tuple[str, str]:
    """What to add to a verdict's finding and to its advice. They are about the step to keep, or else the latest."""
    method = account.method
    kind = method.preview
    if not method.flaws:
        return "", ""
    by_step: dict[int, list[str]] = {}
    for preview in account.history.previews:
        by_step.setdefault(preview.step, []).extend(preview.flaws)
    base = by_step.pop(0, [])
    if not by_step:
        unchecked = f" No {kind}s were sampled, so {method.flaws} were not looked for."
        return unchecked if account.state == "done" else "", ""
    latest = max(by_step)
    step = kept_step if kept_step in by_step else latest
    if not by_step[step]:
        finding = f" The {kind}s sampled at step {step:,} {method.flawless}."
        return finding + (f" At step {latest:,}, one {by_step[latest][0]}." if by_step[latest] else ""), ""
    finding = f" A {kind} sampled at step {step:,} {', and one '.join(by_step[step])}."
    if base:
        return f"{finding} One by the base model also {base[0]}, so training may not be the cause.", ""
    remedy = "listen first, and try an earlier step or a lower " + setting("lr")
    return finding, f" Too much training does that to {kind}s, so " + remedy + "."

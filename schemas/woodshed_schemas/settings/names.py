"""The name that was probably meant, where one is unknown. Every way in asks here."""

import difflib
from collections.abc import Collection

# What other trainers, and plain speech, call a setting. No measure of spelling leads from these to ours.
_ALSO_CALLED = {
    "lr": ("learning_rate", "learn_rate"),
    "final_lr": ("final_learning_rate", "min_lr"),
    "schedule": ("lr_scheduler", "scheduler"),
    "steps": ("max_steps", "num_steps", "max_train_steps", "iterations", "num_inference_steps"),
    "epochs": ("num_epochs", "max_epochs", "num_train_epochs"),
    "warmup_steps": ("warmup", "lr_warmup_steps"),
    "batch_size": ("batch", "train_batch_size"),
    "accumulate": ("gradient_accumulation", "gradient_accumulation_steps", "grad_accum"),
    "precision": ("dtype", "mixed_precision"),
    "rank": ("r", "lora_rank", "lora_r", "network_dim"),
    "alpha": ("lora_alpha", "network_alpha"),
    "dropout": ("lora_dropout",),
    "data": ("dataset", "data_dir", "dataset_dir", "folder", "songs"),
    "out": ("output", "output_dir", "out_dir", "name"),
    "model": ("base_model", "model_name", "pretrained_model_name_or_path"),
    "trigger": ("trigger_word", "custom_tag"),
    "save_every": ("save_steps", "checkpointing_steps"),
    "prompt": ("caption", "text"),
    "caption": ("prompt", "description"),
    "seconds": ("duration", "length"),
    "guidance": ("guidance_scale", "cfg", "cfg_scale"),
    "bpm": ("tempo",),
    "keyscale": ("key",),
    "file": ("path", "filename", "name", "song"),
    "job_id": ("job", "id", "run"),
    "more_steps": ("steps",),
    "more_hours": ("hours",),
    "wait_seconds": ("wait", "timeout"),
}


def nearest_name(word: str, known: Collection[str]) -> str | None:
    """One of `known`, which may be flags, or None if none is near."""
    spellings = {_plain(name): name for name in known}
    for plain, name in list(spellings.items()):
        for other in _ALSO_CALLED.get(plain, ()):
            spellings.setdefault(other, name)
    close = difflib.get_close_matches(_plain(word[:80]), spellings, 1, 0.75)
    return spellings[close[0]] if close else None


def _plain(name: str) -> str:
    return name.lstrip("-").replace("-", "_").casefold()

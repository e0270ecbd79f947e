"""The keywords of each call. Do not edit: `python -m woodshed.signatures` writes this from the settings."""

# ruff: noqa: E501
# fmt: off
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Required, TypedDict

Place = str | os.PathLike[str]


class Recipe(TypedDict, total=False):
    """The settings of a run, less its two folders."""

    model: Place | None
    skip: Sequence[str] | None
    steps: int | None
    epochs: int | None
    hours: float | None
    max_hours: float | None
    lr: float | None
    schedule: Literal["cosine", "constant", "inverse"] | None
    warmup_steps: int | None
    inverse_gamma: float | None
    inverse_power: float | None
    inverse_warmup: float | None
    final_lr: float | None
    optimizer: str | None
    optimizer_args: Mapping[str, Any] | None
    betas: Sequence[float] | str | None
    weight_decay: float | None
    max_grad_norm: float | None
    batch_size: int | None
    accumulate: int | None
    seed: int | None
    holdout: int | None
    validate_every: int | None
    preview_every: int | None
    preview_every_epochs: int | None
    preview_seed: int | None
    preview_steps: int | None
    save_every: int | None
    save_every_epochs: int | None
    export_every_epochs: int | None
    save_minutes: float | None
    keep_checkpoints: int | None
    kept_disk: float | None
    loggers: Sequence[Literal["tensorboard", "wandb"]] | str | None
    resume_from: Place | None
    completed_epochs: int | None
    accept_changed_data: bool | None
    cache: Place | None
    device: str | None
    devices: int | Literal["auto"] | None
    strategy: Literal["replicate", "fsdp"] | None
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8", "mixed"] | None
    memory: float | None
    threads: int | None
    training_intensity: int | None
    min_seconds: float | None
    group_versions: bool | None
    labels: Place | None
    trigger: str | None
    tag_position: Literal["prepend", "append", "replace"] | None
    genre_ratio: int | None
    estimate: bool | None
    time_lyrics: bool | None
    speech_model: Place | None
    tagged_labels: bool | None
    clip_seconds: float | None
    default_passes: int | None
    max_default_steps: int | None
    adapter: Literal["lora", "dora", "lokr", "dora-rows", "dora-cols", "bora", "lora-xs", "dora-rows-xs", "dora-cols-xs", "bora-xs"] | None
    rank: int | None
    alpha: float | None
    dropout: float | None
    include: Sequence[str] | str | None
    exclude: Sequence[str] | str | None
    init_adapter: Place | None
    preview_prompt: str | None
    preview_seconds: float | None
    lokr_factor: int | None
    timestep_sampler: Literal["playback", "model", "uniform", "logit_normal", "trunc_logit_normal", "log_snr", "log_snr_uniform"] | None
    mean_logsnr: float | None
    std_logsnr: float | None
    min_logsnr: float | None
    max_logsnr: float | None
    p_one_shot: float | None
    ot_coupling: bool | None
    cfg_dropout_prob: float | None
    validation_levels: Sequence[float] | str | None
    sung_clip_seconds: float | None
    targets: Sequence[Literal["attention", "self_attn", "cross_attn", "mlp", "q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]] | str | None
    hint_prob: float | None
    preview_planner: Place | None
    prompt_labels: Sequence[Literal["bpm", "keyscale"]] | str | None
    short_window_prob: float | None
    adapt_duration: bool | None
    polarity_flip: bool | None
    base_precision: Literal["stored", "bf16", "fp16"] | None
    distribution_shift_options: Mapping[str, Any] | None
    use_effective_length_for_schedule: bool | None
    mask_padding_attention: bool | None
    silence_extension_scale_seconds: float | None
    mask_loss_weight: float | None
    loss_normalization: Literal["none", "timestep", "sample", "sample_channel"] | None
    loss_norm_eps: float | None
    mask_type_probabilities: Sequence[float] | str | None
    max_mask_segments: int | None
    max_spans: int | None
    span_count_weights: Sequence[float] | str | None
    mask_ratio_range: Sequence[float] | str | None
    demo_cfg_scales: Sequence[float] | str | None
    apg_scale: float | None
    num_demos: int | None
    num_random_segments: int | None
    num_full_mask: int | None
    num_causal: int | None
    num_random_spans: int | None
    teacher: Place | None
    resolution: int | None
    aspect: str | None
    width: int | None
    height: int | None
    resize_mode: Literal["fit", "fill", "stretch"] | None
    flip: bool | None
    workers: int | None
    channels: int | None
    levels: int | None
    beta_schedule: Literal["linear", "scaled_linear", "squaredcos_cap_v2"] | None
    ema_decay: float | None
    preview_count: int | None
    title: str | None
    tf32: bool | None
    codes_model: Place | None
    context_tokens: int | None


class LabelKeywords(Recipe, total=False):
    """What `label` takes."""

    caption_model: Place | None


class SampleKeywords(TypedDict, total=False):
    """What `sample` takes."""

    model: Place | None
    out: Required[Place]
    adapter: Place | None
    step: int | None
    strength: float | None
    prompt: str | None
    prompts_file: Place | None
    add_trigger: bool | None
    lyrics: str | None
    lyrics_file: Place | None
    bpm: float | None
    keyscale: str | None
    timesignature: str | int | None
    language: str | None
    seconds: float | None
    fast: bool | None
    audio: Place | None
    repaint: Sequence[float] | None
    extend: float | None
    cover: bool | None
    steps: int | None
    guidance: float | None
    shift: float | None
    dcw: bool | None
    planner: Place | None
    planner_adapter: Place | None
    planner_strength: float | None
    planner_temperature: float | None
    planner_guidance: float | None
    codes_model: Place | None
    codes_strength: float | None
    seed: int | None
    takes: int | None
    noise: Place | None
    device: str | None
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8", "mixed"] | None


class ClipKeywords(TypedDict, total=False):
    """What holds for every clip of a comparison."""

    model: Place | None
    add_trigger: bool | None
    lyrics: str | None
    lyrics_file: Place | None
    bpm: float | None
    keyscale: str | None
    timesignature: str | int | None
    language: str | None
    seconds: float | None
    fast: bool | None
    audio: Place | None
    repaint: Sequence[float] | None
    extend: float | None
    cover: bool | None
    steps: int | None
    guidance: float | None
    shift: float | None
    dcw: bool | None
    planner: Place | None
    planner_adapter: Place | None
    planner_strength: float | None
    planner_temperature: float | None
    planner_guidance: float | None
    codes_model: Place | None
    codes_strength: float | None
    seed: int | None
    takes: int | None
    device: str | None
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8", "mixed"] | None


class CompareKeywords(ClipKeywords, total=False):
    """What `compare` takes."""

    prompt: Sequence[str] | None
    steps_kept: Sequence[int] | str | None
    strengths: Sequence[float] | str | None


class DoctorKeywords(TypedDict, total=False):
    """How `doctor` tries a model."""

    device: str | None
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8", "mixed"] | None

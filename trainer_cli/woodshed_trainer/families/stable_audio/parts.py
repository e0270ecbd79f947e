"""The rest of a model that was given as one file."""

from dataclasses import replace
from pathlib import Path

from woodshed_schemas.models.model_file import ModelFile, Weights
from woodshed_schemas.models.stable_audio import BASES, CONFIG, TEXT_FOLDER, WEIGHTS, objective_of, read_config, repo_of

from ...storage import hub
from ..part_search import TEXT_FOLDERS, Part, PartSearch, check_fit
from .layout import TEXT_FILES, Layout, read_layout

_UNGATED = "stabilityai/stable-audio-3-small-music-base"  # every repository has the same text encoder

_EMBEDDING = "encoder.embed_tokens.weight"
_TEXT_ENCODER = Part(
    "text encoder",
    [TEXT_FOLDER, *TEXT_FOLDERS],
    [_EMBEDDING],
    published_name=rf"(/t5gemma_b_b_ul2|^{TEXT_FOLDER}/model)\.safetensors$",
    usual_name=r"t5gemma.*ul2",
    other_name="prefixlm",
)


def _config_folder(search: PartSearch, *, bases: bool) -> Path:
    """With the model's config, and its singular vectors if they are wanted and it has any."""
    file = search.model
    repo = repo_of(file)
    if not repo:
        return file.parent
    if (file.parent / CONFIG).is_file() and (objective_of(file.parent) != "rf_denoiser") == repo.endswith("-base"):
        return file.parent
    folder = search.from_hub("config", repo, "", [CONFIG])
    if bases and ((folder / BASES).is_file() or BASES in hub.repo_files(repo, search.watch)):
        return search.from_hub("singular vectors", repo, "", [CONFIG, BASES])
    return folder


def _text_encoder(search: PartSearch, repo: str) -> tuple[Path, Weights]:
    """The folder of its config and tokenizer, and its weights. `repo` has the official copy."""
    nearby = search.config_folder(_TEXT_ENCODER, lambda path: all((path / name).is_file() for name in TEXT_FILES))
    folder = nearby or search.from_hub("tokenizer", repo, TEXT_FOLDER, TEXT_FILES)
    config = read_config(folder / "config.json").get("encoder", {})
    wanted = [config.get("vocab_size"), config.get("hidden_size")]
    weights = search.nearby(_TEXT_ENCODER, lambda shapes: shapes[_EMBEDDING] == wanted)
    if weights:
        return folder, weights
    return folder, Weights(search.from_hub("text encoder", repo, TEXT_FOLDER, [WEIGHTS]))


def find_parts(search: PartSearch, *, bases: bool) -> Layout:
    file = search.model
    folder = _config_folder(search, bases=bases)
    layout = read_layout(folder)
    stored = ModelFile.read(file)
    sizes = {
        "width": (
            stored.shapes.get("model.model.transformer.project_in.weight", [0])[0],
            layout.transformer["embed_dim"],
        ),
        "depth": (stored.depth("model.model.transformer.layers."), layout.transformer["depth"]),
    }
    check_fit(file, folder / CONFIG, sizes)
    text_folder, text_file = _text_encoder(search, repo_of(file) or _UNGATED)
    return replace(layout, file=file, text_folder=text_folder, text_file=text_file)

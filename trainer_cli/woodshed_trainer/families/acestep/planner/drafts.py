"""Draft captions for `woodshed label`: songs become codes, and the planner describes each."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from woodshed_schemas.models.acestep import read_json
from woodshed_schemas.models.planner import codes_model_beside
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import Settings

from ....modeling.rates import for_sampling
from ....runtime import hardware
from ....runtime.watch import Watch
from ....storage.cache import Cache
from ..codes import SongCodes, fetch_code_weights
from ..encoding import Digests, Encodings
from ..locating import locate
from .captions import MOST_TOKENS, describe, describing_ids
from .decoding import Decoder
from .locating import blaming, locate_planner
from .model import load_planner
from .text import Vocabulary
from .writing import check_room


def draft_captions(
    songs: Sequence[Item], planner: str, codes_model: str | None, settings: Settings, watch: Watch
) -> Iterator[tuple[Item, str]]:
    """Each song with its caption, which is empty if the planner wrote none. One model is in memory at a time."""
    hardware.tune_process(settings.threads)
    device = hardware.choose(settings.device, settings.precision).without_fp16()
    folder = locate_planner(planner, watch, argument="caption_model").layout
    with blaming("caption_model"):
        config = read_json(folder / "config.json")
        vocabulary = Vocabulary.read(folder)
        load_planner(folder, hardware.META)  # a damaged one is refused before the songs are encoded
    usual = settings.model if settings.family == "acestep" else "acestep"
    codes_model = codes_model or codes_model_beside(Path(planner), usual)
    with blaming("codes_model"):
        layout = locate(codes_model, watch).layout
        fetch_code_weights(codes_model, layout, watch)
    digests = Digests.of(layout, watch, settings.cache)
    codes = SongCodes(Encodings(layout, digests, device, Cache(settings.cache, watch)))
    codes.fill(songs)
    prompts = [describing_ids(vocabulary, codes.entry(song).read("codes")) for song in songs]
    for song, prompt in zip(songs, prompts, strict=True):
        check_room(len(prompt) + MOST_TOKENS, config, song.name, "data")

    def progress(done: int, name: str) -> None:
        watch.phase("caption", done, len(songs), name)
        watch.check()

    device = for_sampling(device, "auto" if settings.precision == "int8" else settings.precision, config["hidden_size"])
    model = load_planner(folder, device)
    for done, (song, prompt) in enumerate(zip(songs, prompts, strict=True)):
        decoder = Decoder(model, device, partial(progress, done, song.name))
        yield song, describe(decoder, vocabulary, prompt, settings.seed)
    watch.phase("caption", len(songs), len(songs))

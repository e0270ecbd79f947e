"""The planner's text, tokens, logits and codes, against what the official code computed."""

import pytest
import torch

from benchmarks.loopback_hub import files_in
from tests.hub import serving
from tests.trainer.families.acestep.planner_cases import CASES, PLANNER, SONG, TENSORS, planner_with, write_lora
from tests.trainer.families.acestep.support import assert_close, variant
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.acestep import MAIN_REPO
from woodshed_trainer.families.acestep.planner import text
from woodshed_trainer.families.acestep.planner.adapter_file import playing_planner_adapter
from woodshed_trainer.families.acestep.planner.captions import caption_of, describe, describing_ids
from woodshed_trainer.families.acestep.planner.decoding import Decoder, Drawing, draw
from woodshed_trainer.families.acestep.planner.locating import locate_planner
from woodshed_trainer.families.acestep.planner.model import load_planner
from woodshed_trainer.families.acestep.planner.text import Metadata, Vocabulary
from woodshed_trainer.families.acestep.planner.writing import code_logits, write_plan
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.storage.locating import Located

CODES = TENSORS["base.codes"].flatten()
GUIDED = Metadata(**CASES["greedy"]["guided"]["given"])


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary.read(PLANNER)


@pytest.fixture(scope="module")
def model():
    return load_planner(PLANNER, CPU)


def ids(name):
    return TENSORS[name].flatten().tolist()


def plan(model, vocabulary, metadata, drawing, **options):
    return write_plan(model, vocabulary, CPU, SONG["caption"], SONG["lyrics"], metadata, drawing, **options)


@pytest.mark.parametrize("label", CASES["labels"])
def test_labels_become_the_official_text_and_tokens(label, vocabulary):
    case = CASES["labels"][label]
    metadata = Metadata(**{name: case[name] for name in Metadata.__annotations__})
    prompt = text.prompt(case["caption"], case["lyrics"])
    assert prompt == case["prompt"]
    assert text.think(metadata) == case["think"]
    assert text.think(metadata.short()) == case["think_short"]
    assert prompt + text.think(metadata) + text.BEFORE_CODES == case["codes_prompt"]
    assert prompt + text.think(metadata.short()) + text.BEFORE_CODES == case["codes_prompt_short"]
    assert vocabulary.encode(prompt) == ids(f"text.{label}.prompt_ids")
    block = vocabulary.encode(text.think(metadata) + text.BEFORE_CODES)
    assert [*block, *vocabulary.code_ids(CODES), vocabulary.end] == ids(f"text.{label}.target_ids")


def test_the_unconditional_and_the_describing_prompts_are_the_official_ones(vocabulary):
    assert CASES["unconditional"]["prompt"] == text.UNCONDITIONAL
    assert vocabulary.encode(text.UNCONDITIONAL) == ids("text.unconditional.prompt_ids")
    assert describing_ids(vocabulary, CODES) == ids("text.understand.prompt_ids")
    assert vocabulary.encode(CASES["understand"]["example_output"]) == ids("text.understand.target_ids")


@pytest.mark.parametrize("name", CASES["greedy"])
def test_greedy_plans_have_the_official_metadata_codes_and_logits(name, model, vocabulary):
    case = CASES["greedy"][name]
    written = plan(model, vocabulary, Metadata(**case["given"]), Drawing(0, case["guidance_scale"]))
    assert written.metadata == Metadata(**case.get("metadata", case["given"]))
    assert written.codes.tolist() == ids(f"greedy.{name}.codes")

    decoder = Decoder(model, CPU, lambda: None)
    prompts = [case["prompt"], text.UNCONDITIONAL][: 1 + (case["guidance_scale"] > 1)]
    contexts = [decoder.start(vocabulary.encode(prompt)) for prompt in prompts]
    best = []
    for code in written.codes:
        best.append(code_logits(decoder, vocabulary, contexts, case["guidance_scale"]).topk(8))
        decoder.read(contexts, vocabulary.code_ids([code]))
    assert torch.cat([each.indices for each in best]).tolist() == ids(f"greedy.{name}.top_codes")
    assert_close(torch.cat([each.values for each in best]), TENSORS[f"greedy.{name}.top_logits"].flatten())


def test_an_adapter_acts_on_both_sequences(model, vocabulary, tmp_path):
    with playing_planner_adapter(model, write_lora(tmp_path / "lora")):
        assert plan(model, vocabulary, GUIDED, Drawing(0)).codes.tolist() == ids("lora.greedy_codes")


def test_the_cache_gives_what_one_pass_over_the_whole_sequence_gives_as_it_grows(model):
    tokens = torch.randint(400, (520,), generator=torch.Generator().manual_seed(0))
    whole = model(tokens[None])[0]
    decoder = Decoder(model, CPU, lambda: None)
    context = decoder.start(tokens[:510].tolist())
    for place in range(510, 520):
        decoder.read([context], [int(tokens[place])])
        assert_close(context.hidden, whole[place])


def test_a_plan_follows_from_its_seed_and_can_stop_early(model, vocabulary):
    def codes(seed, count):
        return plan(model, vocabulary, GUIDED, Drawing(seed=seed), most_codes=count).codes.tolist()

    assert codes(1, 3) == codes(1, 5)[:3] != codes(2, 3)


def test_top_p_cuts_before_the_temperature_flattens():
    logits = torch.tensor([0.05, 0.6, 0.03, 0.32]).log()
    generator = torch.Generator().manual_seed(0)
    drawn = torch.tensor([draw(logits, Drawing(temperature=2), generator) for _ in range(1000)])
    shares = drawn.bincount(minlength=4) / 1000
    assert shares.tolist() == [0, pytest.approx(0.578, abs=0.04), 0, pytest.approx(0.422, abs=0.04)]


@pytest.mark.parametrize(("temperature", "top_p"), [(0.85, 0.9), (10, 0.5), (0.3, 1), (1e-40, 0.9)])
def test_draws_have_the_chances_that_sorting_gives(temperature, top_p):
    logits = torch.tensor([0.0, 2, -30, 1, 1, 3, 1, -1, 1, 2.5, 1])  # the nucleus of 0.9 ends among the equals
    ranked, order = logits.double().sort(descending=True, stable=True)
    inside = ranked.softmax(0).cumsum(0) - ranked.softmax(0) < top_p
    expected = torch.zeros(len(logits))
    expected[order[inside]] = (ranked[inside] / temperature).softmax(0).float()
    generator = torch.Generator().manual_seed(0)
    drawn = torch.tensor([draw(logits, Drawing(temperature, top_p=top_p), generator) for _ in range(1000)])
    shares = drawn.bincount(minlength=len(logits)) / 1000
    assert not shares[expected == 0].any()
    assert shares[expected > 0.01].all()
    torch.testing.assert_close(shares, expected, atol=0.04, rtol=0)


@pytest.mark.parametrize(
    ("answer", "caption"),
    [
        (CASES["understand"]["example_output"], CASES["understand"]["parsed"]["caption"]),
        (CASES["labels"]["awkward"]["think"], CASES["labels"]["awkward"]["caption"]),
        ("caption: Not YAML: a #1 hit\nduration: 5", "Not YAML: a #1 hit"),
        ("caption: '80s pop, cut sho\ufffd\x00", "'80s pop, cut sho"),
        ("bpm: 90\n", ""),
    ],
)
def test_only_the_caption_is_read_from_an_answer(answer, caption):
    assert caption_of(answer) == caption


class Reciting:
    """Stands in for a planner that has learned one answer, which random weights can't."""

    def __init__(self, vocabulary, answer):
        self.vocabulary, self.answer, self.heard = vocabulary, answer, []

    def start(self, prompt):
        return None

    def read(self, contexts, tokens):
        self.heard += tokens

    def logits(self, contexts, among):
        rest = self.answer.removeprefix(self.vocabulary.decode(self.heard))
        logits = torch.zeros(1, self.vocabulary.first_code)
        logits[0, self.vocabulary.encode(rest)[0]] = 100
        return logits[:, among]


def test_describing_follows_a_wrapped_caption_and_stops_at_the_next_field(vocabulary):
    answer = CASES["understand"]["example_output"]
    reciting = Reciting(vocabulary, answer)
    assert describe(reciting, vocabulary, [], seed=0) == CASES["understand"]["parsed"]["caption"]
    assert vocabulary.decode(reciting.heard) == answer.partition("duration:")[0]


def test_a_damaged_tokenizer_is_named(tmp_path):
    folder = planner_with(tmp_path / "planner")
    (folder / "tokenizer.json").write_bytes((PLANNER / "tokenizer.json").read_bytes()[:100_000])
    with pytest.raises(SettingsError, match=r"tokenizer\.json is damaged"):
        Vocabulary.read(folder)


@pytest.mark.slow
def test_only_the_planner_is_downloaded_and_then_it_needs_no_connection(tmp_path):
    inner = "acestep-5Hz-lm-1.7B"
    repos = {MAIN_REPO: files_in(PLANNER, f"{inner}/") | files_in(variant("turbo"), "acestep-v15-turbo/")}
    repos["ACE-Step/acestep-v15-base"] = files_in(variant("base"))
    with serving(repos, tmp_path) as hub:
        planned = locate_planner("acestep-planner", Watch(), weights=False)
        folder = planned.layout
        assert {path.name for path in folder.iterdir()} == {"config.json", "tokenizer.json"}
        assert planned.download >= (PLANNER / "model.safetensors").stat().st_size
        assert locate_planner("acestep-planner", Watch()) == Located(folder)
        assert [path.name for path in folder.parent.iterdir()] == [inner]
        assert files_in(folder) == files_in(PLANNER)
        with pytest.raises(SettingsError, match="holds no planner") as refusal:
            locate_planner("ACE-Step/acestep-v15-base", Watch(), argument="planner")
        assert refusal.value.argument == "planner"
        hub.repos.clear()
        assert locate_planner("acestep-planner", Watch()) == Located(folder)

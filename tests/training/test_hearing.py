"""Compressed and aligned audio tokens, from their closed-form start to `--decode llm`."""

import pytest
import torch
from tiny import build, note_calls, sound, weights

import steermoe
from steermoe.decoding.turns import Turn
from steermoe.errors import SteerMoEError
from steermoe.models.config import Weights
from steermoe.models.decoders.base import Alignment
from steermoe.models.llm.causal import LLM
from steermoe.models.llm.context import Context
from steermoe.models.search import Hypothesis
from steermoe.models.steered import SteeredEncoder
from steermoe.options import DecodeOptions
from steermoe.session import recognize
from steermoe.store import save_model
from steermoe.training import fit, frames, run, teachers
from steermoe.training.examples import Example
from steermoe.training.recipe_files import read_recipe
from steermoe.training.regression import regress_projection

CLIPS = [sound(1.3, 1), sound(0.6, 2)]


def examples(count, text="abc de"):
    return [Example(sound(1 + seed % 3 / 4, seed), text, "en", None, None) for seed in range(count)]


@pytest.fixture
def short(encoders, llm, manifest, tmp_path):
    """Train a shipped recipe on the tiny models, for three steps a stage."""

    def train(recipe, name, *overrides):
        stages = read_recipe(recipe).stages
        sizes = [f"stages.{stage}.{size}" for stage in stages for size in ("steps=3", "batch_seconds=30")]
        own = [f"model.encoder={encoders['tdt']}"] if recipe == "paper" else []
        settings = [*own, f"model.llm={llm}", "data.sounds=true", *sizes, *overrides]
        return steermoe.train(recipe, manifest, output=tmp_path / name, overrides=settings, dtype="float32")

    return train


@pytest.mark.parametrize("kind", ["tdt", "parakeet"])
@torch.no_grad()
def test_compressed_tokens_are_the_projected_frames_that_are_not_blank(encoders, llm, kind):
    core = build(encoders[kind], llm, audio_tokens="compressed")
    encoded = core.encoder.encode(CLIPS)
    found = zip(encoded.split(), core.decoder.spikes(encoded), core.projector(encoded), strict=True)
    for clip, spikes, audio in found:
        ((greedy, *_),) = core.decoder.search(clip, [None], 1)
        assert spikes
        assert (
            kind != "tdt" or "".join(piece for _, piece in spikes).replace("<unk>", "").split() == greedy.text.split()
        )
        projected = core.aligner.projection(clip.hidden[0, [*(at for at, _ in spikes), -1]])
        torch.testing.assert_close(audio, torch.cat([projected, core.aligner.cue]))


@torch.no_grad()
def test_from_compressed_tokens_the_llm_writes_only_the_decoders_sub_words(encoders, llm):
    core = build(encoders["parakeet"], llm, audio_tokens="compressed")
    chat, (audio,) = core.llm.chat, core.projector(core.encoder.encode(CLIPS[:1]))
    heard, read = (core.transcription_prompt(own, Context(), "en") for own in (audio, None))
    assert core.llm.spell(chat.reply(heard, "Hi, you!")) == "hi you"
    assert chat.reply(read, "Hi, you!") == chat.target("Hi, you!")
    ((spelt, barred),) = core.llm.score([heard], [[chat.reply(heard, "hi"), chat.target("?")]])
    assert spelt > barred == -torch.inf
    (written,) = core.llm.write([heard], [20], stop_loops=False)
    assert written.text and set(written.text) <= set("".join(core.decoder.tokenizer.get_vocab()) + " ")


@torch.no_grad()
def test_an_aligned_token_is_its_embedding_plus_the_frames_under_it(encoders, llm, monkeypatch):
    core = build(encoders["tdt"], llm, audio_tokens="aligned", cue=3)
    monkeypatch.setattr(core.decoder, "align", lambda *_: [Alignment([0, 1], [2, 5, 9], []), Alignment([], [0], [])])
    encoded = core.encoder.encode(CLIPS)
    heard = core.projector.hear(encoded, ["a b", ""], ["en", "en"])
    spoken, empty = core.projector.project(heard)
    normed = torch.nn.functional.layer_norm(encoded.hidden[0], [16])
    under = torch.stack([normed[start:stop].mean(0) for start, stop in [(2, 5), (5, 7), (7, 9)]])
    torch.testing.assert_close(
        spoken[:3], core.llm.embeddings[core.llm.chat.tokens("a b")] + core.aligner.projection(under)
    )
    assert torch.equal(spoken[3:], core.aligner.cue)
    assert torch.equal(empty, core.aligner.cue)
    assert [*map(len, core.projector.project(heard, transcribing=False))] == [3, 0]


@pytest.mark.parametrize(("kind", "tokens"), [("whisper", "compressed"), ("w2v-bert", "aligned")])
def test_an_encoder_without_the_right_decoder_is_refused(encoders, llm, kind, tokens):
    with pytest.raises(SteerMoEError, match=f"no decoder that gives {tokens} audio tokens"):
        build(encoders[kind], llm, audio_tokens=tokens)


@pytest.mark.parametrize("rank", [None, 12, 24])
@torch.no_grad()
def test_the_closed_form_puts_new_frames_nearest_to_their_own_tokens(encoders, llm, rank):
    core = build(encoders["parakeet"], llm, audio_tokens="compressed", rank=rank)

    def share_right():
        heard = core.projector.hear(core.encoder.encode([sound(1.2, seed) for seed in range(100, 110)]))
        nearest = torch.cdist(torch.cat(core.projector.project(heard, transcribing=False)), core.llm.embeddings).argmin(
            1
        )
        return (nearest == torch.tensor([token for clip in heard for token in clip.tokens])).float().mean()

    assert share_right() < 0.1
    regress_projection(core, [examples(60)], None)
    assert share_right() > 0.4


@pytest.mark.parametrize("kind", ["whisper", "w2v-bert"])
@torch.no_grad()
def test_pooled_frames_are_regressed_on_the_words_under_them(encoders, llm, kind):
    core = build(encoders[kind], llm, skills=("write",))
    regress_projection(core, [examples(6, "zzzzzz")], None)
    nearest = torch.cdist(torch.cat(core.projector(core.encoder.encode(CLIPS))), core.llm.embeddings).argmin(1)
    assert core.llm.chat.first_token("z") in nearest
    assert set(nearest.tolist()) <= {*core.llm.chat.tokens("z ")}  # a space stands for the silence around a text


def test_kept_frames_are_encoded_once_and_again_when_the_steering_moves(encoders, llm, tmp_path, monkeypatch):
    core, batch = build(encoders["tdt"], llm, audio_tokens="aligned"), examples(3)
    fresh = frames.hear(core, batch, frames.encode(core, batch))
    calls = note_calls(monkeypatch, SteeredEncoder, "encode")
    frames.KeptFrames(core, tmp_path)(batch[:2])
    for kept, own in zip(frames.KeptFrames(core, tmp_path)(batch), fresh, strict=True):
        assert kept.tokens == own.tokens
        torch.testing.assert_close(kept.frames, own.frames, atol=1e-2, rtol=1e-2)
    core.aligner.steering.vectors.data += 1
    frames.KeptFrames(core, tmp_path)(batch)
    assert [len(clips) for _, clips, _ in calls] == [2, 1, 3]


def test_a_stage_on_kept_frames_hears_each_augmented_clip_once(short):
    trained = short("paper", "model", "stages.steer.steps=0", "stages.project.steps=8", "augment={noise: 1}")
    assert len(list((trained.folder / "training" / "frames").glob("*/*"))) == 12


def test_the_paper_recipe_makes_a_model_whose_llm_writes(short, monkeypatch):
    model = steermoe.load(short("paper", "model", "stages.project.regress=2").folder, dtype="float32")
    assert set(model.core.config.error_rates) == {"draft", "joint", "llm"}
    model.core.config = model.core.config.model_copy(update={"error_rates": {}})
    calls = note_calls(monkeypatch, LLM, "_skip_opening")
    model.transcribe(CLIPS[0], rate=16000, decode="llm")
    ((prompt,),) = [call[1] for call in calls]
    assert prompt.after == model.core.llm.chat.around("", None).after  # it gets no words of the clip
    torch.testing.assert_close(prompt.audio, model.core.projector(model.core.encoder.encode(CLIPS[:1]))[0])


@pytest.mark.parametrize(("deficit", "text"), [(2.0, "mended"), (4.0, "draft")])
def test_the_llm_of_a_cascade_changes_only_what_the_audio_leaves_open(encoders, llm, monkeypatch, deficit, text):
    core = build(encoders["tdt"], llm, {"margin": 3}, audio_tokens="aligned")
    monkeypatch.setattr(core.decoder, "search", lambda *_: [[Hypothesis("draft", -1.0, 6)]])
    monkeypatch.setattr(core.decoder, "score", lambda _, texts, __: torch.tensor([-deficit * (texts == ["mended"])]))
    monkeypatch.setattr(LLM, "write", lambda *_, **__: [Hypothesis("mended", -1.0, 7)])
    (segment,) = recognize(core, [Turn("a", CLIPS[0])], DecodeOptions("llm"))
    assert segment.text == text


def test_ears_leave_the_steering_and_the_llm_as_they_were(short, encoders, llm, tmp_path):
    start = build(encoders["tdt"], None)
    save_model(start, tmp_path / "start", "")
    trained = short("ears", "model", f"start={tmp_path / 'start'}")
    assert {"llm", "llm + other audio", "draft + audio"} <= set(trained.scores)
    assert torch.equal(weights(trained)["steering.vectors"], start.aligner.steering.vectors)
    assert weights(trained)["projection.1.weight"].any()
    ours, stock = steermoe.load(trained.folder, dtype="float32").core.llm, build(encoders["tdt"], llm).llm
    ours, stock = (own.force([own.chat.prompt("Hi")], [[own.chat.target("Hello")]]).logits for own in (ours, stock))
    assert torch.equal(ours, stock)


def test_ears_for_the_same_llm_keep_the_weights_for_text(short, encoders, llm, tmp_path, monkeypatch):
    start = build(encoders["tdt"], llm, {"text": {"llm": 0.5, "length": 0.7}, "margin": 3})
    save_model(start, tmp_path / "start", "")
    monkeypatch.setattr(fit, "fit_weights", lambda *_: Weights(llm=0.9))
    trained = short("ears", "model", f"start={tmp_path / 'start'}")
    rescorer = steermoe.load(trained.folder).core.config.rescorer
    assert (rescorer.text, rescorer.margin, rescorer.audio.llm) == (start.config.rescorer.text, 3, 0.9)


def test_of_a_large_corpus_only_the_hours_that_are_asked_for_are_used(short, monkeypatch):
    trainers = note_calls(monkeypatch, run, "Trainer")
    for name, hours in (("all", 1), ("half", 3.4 / 3600)):  # the clips last 6.9 s
        short("paper", name, "stages.steer.steps=0", "data.holdout=0", f"data.hours={hours:.6f}")
    assert [len(call[2]) for call in trainers] == [12, 6]


def test_the_bias_of_the_projection_has_a_rate_of_its_own(short):
    frozen = ["stages.steer.steps=0", "stages.project.lr.projection=0"]
    still, moved = (weights(short("paper", f"{r}", *frozen, f"stages.project.lr.bias={r}")) for r in (0, 0.1))
    assert torch.equal(still["projection.1.weight"], moved["projection.1.weight"])
    assert not torch.equal(still["projection.1.bias"], moved["projection.1.bias"])


def test_lower_case_targets_need_no_teacher(short, monkeypatch):
    trainers, asked = note_calls(monkeypatch, run, "Trainer"), note_calls(monkeypatch, teachers, "cached")
    short("paper", "model", "stages.steer.steps=0")
    texts = [clip.text for clip in trainers[0][2] if clip.row.text]
    assert texts and all(text == text.lower() for text in texts)
    assert not any(clip.row.text and clip.row.language for call in asked for clip in call[2])


def test_a_recipe_for_questions_does_not_inherit_aligned_tokens(encoders, llm, tmp_path):
    save_model(build(encoders["tdt"], llm, audio_tokens="aligned"), tmp_path / "start", "")

    def tokens(loss):
        (tmp_path / "r.yaml").write_text(f"start: {tmp_path / 'start'}\nstages: {{a: {{losses: {{{loss}: 1}}}}}}")
        return read_recipe(tmp_path / "r.yaml").model.audio_tokens

    assert (tokens("llm"), tokens("answer")) == ("aligned", "pooled")


@pytest.mark.parametrize(
    ("rates", "modes"),
    [
        ({"joint": 0.05, "draft": 0.06, "llm": 1.78}, ["joint", "draft"]),
        ({"joint": 0.05, "draft": 0.06, "llm": 0.3}, ["joint", "draft", "llm"]),
        ({"joint": 1.0, "draft": 1.0, "llm": 3.0}, ["joint", "draft", "llm"]),  # there is none to name instead
    ],
)
def test_a_mode_that_failed_in_validation_is_refused(core, tmp_path, rates, modes):
    core.config = core.config.model_copy(update={"error_rates": rates})
    assert core.config.modes == modes
    if "llm" not in modes:
        save_model(core, tmp_path, "")
        with pytest.raises(SteerMoEError, match="178% errors with llm in validation: decode with joint or draft"):
            steermoe.load(tmp_path).transcribe(CLIPS[0], rate=16000, decode="llm")

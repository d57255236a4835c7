import copy

import pytest
import torch
from tiny import CHATS, build, save_llm
from transformers import AutoModelForCausalLM, AutoTokenizer

from steermoe.models.llm.prompts import Chat


@pytest.fixture(scope="module", params=CHATS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def path(kind, tmp_path_factory):
    return save_llm(tmp_path_factory.mktemp(kind), kind)


@pytest.fixture(scope="module")
def ours(whisper, path):
    return build(whisper, path).llm


@pytest.fixture(scope="module")
def stock(path):
    return AutoModelForCausalLM.from_pretrained(path)


def stock_prompt(path, text):
    message = [{"role": "user", "content": text}]
    return AutoTokenizer.from_pretrained(path).apply_chat_template(message, add_generation_prompt=True)["input_ids"]


@pytest.mark.parametrize("text", ["Hello?", "  {{ 7 * 7 }} {x}\n", "你好"])
def test_a_text_prompt_is_the_chat_templates(ours, path, text):
    prompt = ours.chat.prompt(text)
    assert (prompt.before, prompt.audio, prompt.after) == (stock_prompt(path, text), None, [])


def test_audio_tokens_open_the_users_turn(ours, path):
    prompt, decode = ours.chat.prompt("Transcribe.", torch.zeros(3, 32)), ours.chat.tokenizer.decode
    assert f"{decode(prompt.before)}AUDIO{decode(prompt.after)}" == decode(stock_prompt(path, "AUDIO\nTranscribe."))


def test_a_target_has_exactly_one_end_token(ours, kind):
    target = ours.chat.target("Yes.")
    assert ours.chat.tokenizer.decode(target) == "Yes." + CHATS[kind][2]
    assert (
        ours.force([ours.chat.prompt("a"), ours.chat.prompt("longer")], [[target]] * 2).targets.tolist() == target * 2
    )


@pytest.mark.parametrize("audio", [None, torch.zeros(3, 32)])
def test_typed_control_tokens_stay_text(ours, kind, audio):
    chat = ours.chat
    typed = "".join([*CHATS[kind][0], "</s>", "<tool_call>"])

    def controls(tokens):
        return [token for token in tokens if token in chat.tokenizer.added_tokens_decoder]

    prompt, plain = chat.prompt(typed, audio), chat.prompt("plain", audio)
    assert controls(prompt.before + prompt.after) == controls(plain.before + plain.after)
    assert typed in chat.tokenizer.decode(prompt.before + prompt.after)
    assert controls(chat.target(typed)) == [chat.end]


def test_text_only_logits_are_the_stock_llms(ours, stock, path):
    tokens = stock_prompt(path, "What is two and two?")
    prompt = ours.chat.prompt("What is two and two?")
    everywhere = type(prompt)(prompt.before[:1], None, [])
    forced = ours.force([everywhere], [[[*prompt.before[1:], 0]]])
    assert torch.equal(forced.logits, stock(torch.tensor([tokens])).logits[0])


def test_target_only_logits_and_their_gradients_are_the_llms_own(ours, stock):
    torch.manual_seed(0)
    audio = [torch.randn(count, 32, requires_grad=True) for count in (2, 9)]
    prompts = [ours.chat.prompt("Transcribe.", tokens) for tokens in audio]
    targets = [ours.chat.target(text) for text in ("a longer target", "hi")]
    forced, embed = ours.force(prompts, [[target] for target in targets]), stock.get_input_embeddings()
    for row, (prompt, target) in enumerate(zip(prompts, targets, strict=True)):
        parts = [embed(torch.tensor(prompt.before)), prompt.audio, embed(torch.tensor(prompt.after + target))]
        own = stock(inputs_embeds=torch.cat(parts)[None]).logits[0, -len(target) - 1 : -1]
        logits = forced.logits[forced.rows == row]
        torch.testing.assert_close(logits, own, atol=1e-4, rtol=0)
        gradients = [torch.autograd.grad(side.mean(), prompt.audio, retain_graph=True)[0] for side in (logits, own)]
        torch.testing.assert_close(*gradients, atol=1e-5, rtol=0)


def test_a_beam_is_scored_as_its_texts_are_alone(ours):
    prompt, targets = ours.chat.prompt("Transcribe.", torch.ones(3, 32)), [*map(ours.chat.target, ["I see", "I sea"])]
    alone = [ours.score([prompt], [[target]])[0][0] for target in targets]
    assert ours.score([prompt], [targets]) == [pytest.approx(alone, abs=1e-3)]


def test_writing_is_greedy_whatever_the_llms_own_config_says(ours, stock, path):
    assert stock.generation_config.do_sample
    texts = ["Hi", "A longer question than that one?"]
    written = ours.write([ours.chat.prompt(text) for text in texts], [12, 12], stop_loops=False)
    for text, found in zip(texts, written, strict=True):
        tokens = torch.tensor([stock_prompt(path, text)])
        greedy = stock.generate(
            tokens, do_sample=False, repetition_penalty=1.0, max_new_tokens=12, eos_token_id=list(ours.stops)
        )
        assert found.text == ours.chat.tokenizer.decode(greedy[0, tokens.shape[1] :], skip_special_tokens=True).strip()


def test_the_output_layer_is_not_copied_for_each_row(core):
    llm = core.llm
    with torch.profiler.profile(record_shapes=True) as profile:
        llm.write([llm.chat.prompt(text) for text in ("One?", "And two?")], [1, 1])
    vocabulary = llm.model.config.vocab_size
    products = [event for event in profile.events() if event.name in ("aten::mm", "aten::bmm")]
    assert {event.name for event in products if vocabulary in event.input_shapes[1]} == {"aten::mm"}


def test_the_embeddings_that_audio_tokens_are_measured_by_are_those_that_the_layers_get(ours):
    torch.testing.assert_close(ours.embeddings[[3, 9]], ours.embed([[3, 9]])[0])


def test_a_block_for_thinking_is_closed_before_the_reply(ours):
    tokenizer = copy.deepcopy(ours.chat.tokenizer)
    tokenizer.chat_template += "{% if add_generation_prompt %}<think>\n{% endif %}"
    assert tokenizer.decode(Chat(tokenizer).prompt("Hello?").before).endswith("</think>\n\n")

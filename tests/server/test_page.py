"""The page in headless Chromium, which must be on the PATH."""

import asyncio
import shutil
import ssl
import subprocess
import threading
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from tiny import SAMPLES, build, change_segments, encode, note_calls, spoken

from steermoe import Word, session
from steermoe.server import engine

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
MARKUP = '<img src=x onerror="window.hacked = 1"> is <b>text</b>'

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def playwright():
    with sync_playwright() as running:
        yield running


@pytest.fixture(scope="module")
def chromium(playwright, tmp_path_factory):
    (heard := tmp_path_factory.mktemp("microphone") / "a.wav").write_bytes(
        encode(spoken(0.5, "meeting", 1.2, "yes", 60))
    )
    flags = ["--disable-background-networking", "--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    browser = playwright.chromium.launch(
        executable_path=CHROMIUM, args=[*flags, f"--use-file-for-fake-audio-capture={heard}"]
    )
    yield browser
    browser.close()


@pytest.fixture
def page(chromium):
    page, errors = chromium.new_page(ignore_https_errors=True), []
    page.set_default_timeout(90_000)
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors


@pytest.fixture
def behind_tls(tmp_path):
    """Puts a TLS proxy in front of a server, on a free port of loopback."""
    files, loop = [tmp_path / "certificate.pem", tmp_path / "key.pem"], asyncio.new_event_loop()
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run([*command, "-out", files[0], "-keyout", files[1]], check=True, capture_output=True)
    (context := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain(*files)

    async def copy(reader, writer):
        with suppress(OSError):
            while content := await reader.read(2**16):
                writer.write(content)
        writer.close()

    def start(url):
        async def forward(reader, writer):
            answers, server = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
            await asyncio.gather(copy(reader, server), copy(answers, writer))

        proxy = asyncio.run_coroutine_threadsafe(asyncio.start_server(forward, "127.0.0.1", 0, ssl=context), loop)
        return f"https://127.0.0.1:{proxy.result().sockets[0].getsockname()[1]}"

    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield start
    loop.call_soon_threadsafe(loop.stop)


def upload(page, name="a.wav", content=None):
    page.locator("#file").set_input_files({"name": name, "mimeType": "", "buffer": content or encode(spoken("yes"))})


@pytest.mark.real
def test_upload_read_play_ask_and_download_by_keyboard(page, serve, model, tmp_path):
    (tmp_path / "call.wav").write_bytes(encode(spoken("yes", 30, "meeting")))
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("filechooser", lambda chooser: chooser.set_files(tmp_path / "call.wav"))
    page.goto(url := serve(model.core).url)
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Choose a file")).to_be_focused()
    page.keyboard.press("Enter")
    page.get_by_role("listitem").filter(has_text="budget meeting").get_by_role("button").press("Enter")
    assert page.evaluate("player.currentTime") > 29
    with page.expect_download() as download:
        page.get_by_role("link", name="Download .srt").press("Enter")
    assert download.value.suggested_filename == "call.srt" and "-->" in download.value.path().read_text()
    page.get_by_label("Ask a question").fill("Which day was the meeting moved to?")
    page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_contain_text("Thursday")
    page.get_by_label("Ask a question").fill("And who is flying?")
    expect(page.get_by_role("button", name="Ask")).to_be_enabled()
    page.keyboard.press("Enter")
    expect(page.locator(".answer").nth(1)).to_contain_text("Maria")
    page.get_by_label("Ask a question").fill("What is this about?")
    expect(page.get_by_role("button", name="Ask")).to_be_enabled()
    page.keyboard.press("Enter")
    expect(page.locator(".answer").nth(2)).to_contain_text("meeting")
    assert all(url in request or request.startswith("data:") for request in requests)


def test_markup_stays_text_changes_are_marked_and_a_phone_is_wide_enough(page, serve, core, monkeypatch):
    change_segments(monkeypatch, text=MARKUP, first_pass=MARKUP.replace("text", "test"))
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(serve(core, key="secret").url)
    page.get_by_label("API key").fill("secret")
    page.get_by_label("Tell speakers apart").check()
    page.locator("#file").set_input_files(SAMPLES / "yes.opus")
    expect(page.locator("li p")).to_have_text(MARKUP)
    expect(page.locator("li b")).to_have_text("A")
    expect(page.locator("li mark")).to_have_text("text")
    assert page.evaluate("[window.hacked, document.documentElement.scrollWidth]") == [None, 340]


def test_live_captions_are_revised_and_the_recording_is_kept_also_behind_tls(
    page, serve, encoders, llm, behind_tls, monkeypatch
):
    finalize = session.finalize

    def in_context(*given):
        events = finalize(*given)
        texts = ["Hello Kathryn." if event.turn.context.future else "Hello Catherine." for event in events]
        return [
            replace(event, segment=replace(event.segment, text=text)) for event, text in zip(events, texts, strict=True)
        ]

    monkeypatch.setattr(session, "finalize", in_context)
    page.goto(behind_tls(serve(build(encoders["tdt"], llm), key="a/b=", context="both").url))
    page.get_by_label("API key").fill("a/b=")
    page.get_by_role("button", name="Record").click()
    expect(page.locator("li .partial").first).to_be_visible()
    expect(page.locator("li p").nth(1)).to_have_text("Hello Catherine.")
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("status")).to_have_text("The recording is done.")
    expect(page.locator("li mark").first).to_have_text("Kathryn")
    page.get_by_role("button", name="Transcribe again").click()
    expect(page.get_by_role("link", name="Download .srt")).to_be_visible()


def test_a_wrong_key_says_so_and_the_file_is_tried_again(page, serve, core, monkeypatch):
    change_segments(monkeypatch, text="Words.")
    page.goto(serve(core, key="secret").url)
    expect(page.get_by_role("status")).to_have_text("This server needs an API key.")
    page.get_by_label("API key").fill("guess")
    upload(page)
    expect(page.get_by_role("button", name="Try again")).to_be_visible()
    expect(page.get_by_role("status")).to_have_text("This API key is wrong.")
    page.get_by_label("API key").fill("secret")
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("status")).to_contain_text("a.wav: done")


def test_settings_apply_again_and_an_error_keeps_the_transcript_and_the_chat(page, serve, core, monkeypatch):
    change_segments(monkeypatch, text="Sure maybe.", words=(Word(0, 1, "Sure", 0.9), Word(1, 2, " maybe.", 0.2)))
    sessions = note_calls(monkeypatch, engine, "Session")
    page.goto(serve(core).url)
    upload(page)
    expect(page.locator("li .doubtful")).to_have_text("maybe")
    page.locator("li p").click(click_count=3)
    assert page.evaluate("getSelection().toString().trim()") == "Sure maybe."
    page.get_by_label("Ask a question").fill("Why?")
    page.keyboard.press("Enter")
    page.get_by_label("Language").select_option(label="German")
    page.get_by_label("Names and terms").fill("Ann Lee, Bo; Cy\nDi")
    page.get_by_label("Tell speakers apart").check()
    page.get_by_label("How many").fill("2")
    page.get_by_role("button", name="Transcribe again").click()
    expect(page.locator("li b").first).to_have_text("A")
    options = sessions[-1][1]
    assert (options.language, options.keywords, options.speakers) == ("de", ("Ann Lee", "Bo", "Cy", "Di"), 2)
    upload(page, "notes.txt", b"no audio")
    expect(page.get_by_role("status")).to_contain_text("notes.txt: is not audio")
    expect(page.locator("li p").first).to_have_text("Sure maybe.")
    expect(page.locator(".question")).to_have_text("Why?")


def test_progress_has_a_total_and_a_job_can_be_cancelled(page, serve, core, monkeypatch):
    change_segments(monkeypatch, text="Words.")
    advance, calls, cancelled = engine.advance, [], threading.Event()
    monkeypatch.setattr(
        engine, "advance", lambda own: (calls.append(1), calls[1:] and cancelled.wait(90), advance(own))[-1]
    )
    page.goto(serve(core).url)
    upload(page, content=encode(spoken(*["meeting", 2] * 20)[: 150 * 16000]))
    expect(page.get_by_role("status")).to_contain_text("of 02:30")
    assert 0 < page.evaluate("progress.position") < 1
    page.get_by_role("button", name="Cancel").click()
    cancelled.set()
    expect(page.get_by_role("status")).to_have_text("a.wav: cancelled.")
    expect(page.get_by_role("link", name="Download .txt")).to_be_visible()


@pytest.mark.parametrize(("kind", "codec"), [("aiff", "pcm_s16be"), ("asf", "wmav2"), ("ipod", "alac")])
def test_a_format_that_the_browser_lacks_is_transcribed_and_explained(page, serve, core, monkeypatch, kind, codec):
    change_segments(monkeypatch, text="Words.")
    page.goto(serve(core).url)
    upload(page, content=encode(spoken("yes"), kind, codec))
    expect(page.get_by_text("cannot play")).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text("done")

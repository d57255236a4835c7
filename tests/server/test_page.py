"""The page in headless Chromium, which must be on the PATH."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright
from tiny import SAMPLES, encode, spoken

from steermoe import session

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
MARKUP = '<img src=x onerror="window.hacked = 1"> is <b>text</b>'

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
expect.set_options(timeout=90_000)


@pytest.fixture
def page():
    flags = ["--disable-background-networking", "--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        page, errors = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_page(), []
        page.set_default_timeout(90_000)
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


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
    page.get_by_role("button", name="budget meeting").press("Enter")
    assert page.evaluate("player.currentTime") > 29
    with page.expect_download() as download:
        page.get_by_role("link", name="Download .srt").press("Enter")
    assert download.value.suggested_filename == "call.srt" and "-->" in download.value.path().read_text()
    page.get_by_label("Ask a question").fill("Which day was the meeting moved to?")
    page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_contain_text("Thursday")
    assert all(url in request or request.startswith("data:") for request in requests)


def change_segments(monkeypatch, **fields):
    original = session.finalize

    def finalize(*given):
        return [replace(event, segment=replace(event.segment, **fields)) for event in original(*given)]

    monkeypatch.setattr(session, "finalize", finalize)


def test_markup_stays_text_changes_are_marked_and_a_phone_is_wide_enough(page, serve, core, monkeypatch):
    change_segments(monkeypatch, text=MARKUP, first_pass=MARKUP.replace("text", "test"))
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(serve(core, key="secret").url)
    page.get_by_label("API key").fill("secret")
    page.get_by_label("Tell speakers apart").check()
    page.locator("#file").set_input_files(SAMPLES / "yes.opus")
    expect(page.locator("li span")).to_have_text(MARKUP)
    expect(page.locator("li b")).to_have_text("A")
    expect(page.locator("li mark")).to_have_text("text")
    assert page.evaluate("[window.hacked, document.documentElement.scrollWidth]") == [None, 340]


def test_recording_and_a_bad_file(page, serve, core, monkeypatch):
    # The microphone differs from run to run, and a random model may find no words in it.
    change_segments(monkeypatch, text="Words.")
    page.goto(serve(core).url)
    page.get_by_role("button", name="Record").click()
    expect(page.get_by_role("status")).to_have_text("Recording…")
    page.wait_for_timeout(700)
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("status")).to_contain_text("recording: done")
    page.locator("#file").set_input_files(SAMPLES / "README.md")
    expect(page.get_by_role("status")).to_contain_text("README.md: is not audio")

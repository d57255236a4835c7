"""The page's main path in headless Firefox, driven over WebDriver BiDi. Playwright would need its own build of it."""

import json
import shutil
import subprocess
import time
from itertools import count

import pytest
from tiny import SAMPLES, change_segments
from websockets.sync.client import connect

FIREFOX = next(filter(None, map(shutil.which, ["firefox", "firefox-esr"])), None)
PREFERENCES = {
    # Whatever Firefox itself would fetch goes to a closed port of loopback.
    "network.proxy.type": 1,
    **{f"network.proxy.{kind}": "127.0.0.1" for kind in ("http", "ssl")},
    **{f"network.proxy.{kind}_port": 9 for kind in ("http", "ssl")},
    "network.proxy.failover_direct": False,
}

pytestmark = pytest.mark.skipif(FIREFOX is None, reason="needs Firefox")


class Tab:
    def __init__(self, socket):
        self.socket, self.ids = socket, count()
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": next(self.ids), "method": method, "params": params}))
        return json.loads(self.socket.recv(90))["result"]

    def run(self, script):
        options = {"target": {"context": self.context}, "awaitPromise": True, "userActivation": True}
        return self.send("script.evaluate", expression=script, **options)["result"]

    def until(self, script):
        for _ in range(900):
            if self.run(f"Boolean({script})")["value"]:
                return
            time.sleep(0.1)
        raise AssertionError(f"never {script}; the page says {self.run('document.body.innerText')['value']}")


@pytest.fixture
def tab(tmp_path):
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items())
    (tmp_path / "user.js").write_text("".join(lines))
    command = [FIREFOX, "--headless", "--no-remote", "--profile", tmp_path, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as firefox:
        try:
            address = next(line.split()[-1] for line in firefox.stderr if "WebDriver BiDi listening" in line)
            with connect(f"{address}/session", proxy=None) as socket:
                yield Tab(socket)
        finally:
            firefox.kill()


def test_a_file_is_transcribed_played_and_asked_about(tab, serve, core, monkeypatch):
    change_segments(monkeypatch, text="Some words.")
    tab.send("browsingContext.navigate", context=tab.context, url=serve(core).url, wait="complete")
    element = {"sharedId": tab.run("document.getElementById('file')")["sharedId"]}
    tab.send("input.setFiles", context=tab.context, element=element, files=[str(SAMPLES / "meeting.opus")])
    tab.until("lines.innerText.includes('Some words.') && downloads.innerText.includes('.srt') && player.duration > 5")
    tab.run("question.value = 'Why?'; send.click()")
    tab.until("document.querySelector('.answer')?.textContent && !document.querySelector('.error')")

"""Headless Chromium, driven through its DevTools protocol over a pair of pipes."""

import base64
import itertools
import json
import os
import select
import shutil
import subprocess

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
_PATIENCE_SECONDS = 120
_TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


class Browser:
    """One tab. `events` holds what Chromium has reported since the page was opened."""

    def __init__(self, profile):
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        command = [CHROMIUM, *_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * is_root]
        # Chromium reads commands from descriptor 3 and answers on 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self._numbers, self._unread, self._session = itertools.count(1), b"", {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._receive()).get("id") != number:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], _PATIENCE_SECONDS)[0], "it hangs"
            data = self._process.stdout.read(1 << 20)
            assert data, "Chromium has ended"
            self._unread += data
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def open(self, path, scheme="light", width=1280, height=760):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.reported("Page.loadEventFired"):
            self._receive()

    def reported(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def run(self, expression):
        """The expression's value, once the page has drawn what came before."""
        waiting = f"{_TWO_FRAMES}.then(() => ({expression}))"
        answer = self.call(
            "Runtime.evaluate", expression=waiting, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.run(f"{_all(selector)}.map((element) => element.textContent)")

    def click(self, selector, text=""):
        self.run(
            f"{_all(selector)}.find((e) => e.textContent.includes({json.dumps(text)})).click()"
        )

    def type(self, selector, text):
        self.run(f"{_all(selector)}[0].focus()")
        self.call("Input.insertText", text=text)

    def screenshot(self):
        self.run("null")
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def close(self):
        self._process.terminate()
        self._process.communicate(timeout=_PATIENCE_SECONDS)


def _all(selector):
    return f"[...document.querySelectorAll({json.dumps(selector)})]"

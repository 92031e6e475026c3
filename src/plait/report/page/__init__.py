"""The report as one web page. The scripts here draw it from the JSON, which they treat as text."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from importlib import resources
from string import Template

from plait.report import schema

_SCRIPTS = ("parts.js", "pictures.js", "views.js", "main.js")


def page(report: schema.Report) -> str:
    style, script = _read("page.css"), "\n".join(map(_read, _SCRIPTS))
    return Template(_read("page.html")).substitute(
        title=html.escape(report["title"]).encode(errors="replace").decode(),
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        # With no `<` in it, nothing can end the element that holds it.
        report=json.dumps(report, separators=(",", ":")).replace("<", r"\u003c"),
    )


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    """What allows exactly this text in a Content-Security-Policy."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

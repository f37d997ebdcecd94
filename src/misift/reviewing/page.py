"""The front end as one HTML file with inline CSS, script and data. The server and report.html both use it."""

import base64
import hashlib
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from misift.errors import redact_credentials
from misift.results.terminal import format_percent

SCRIPT_PARTS = ("samples", "backends", "detail", "grid", "overview", "main")  # in order of dependency


def _read_page_file(suffix: str) -> str:
    return (files("misift.reviewing") / f"page.{suffix}").read_text("utf-8")


def render_page(summary: dict[str, Any], data: dict[str, Any]) -> str:
    """The page is offline if `data` holds the images, and otherwise requests them from its server."""
    template = _read_page_file("html")
    style = _read_page_file("css")
    scripts = [_read_page_file(f"{part}.js") for part in SCRIPT_PARTS]
    script = "\n".join(['"use strict";', *scripts])
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"percent": format_percent, "number": "{:,}".format}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    figures = {key: summary[key] for key in ("classes", "groups", "history", "issues") if key in summary}
    if "version" in summary:
        name = f"version {summary['version']}"
    else:
        name = Path(redact_credentials(summary["source"]["path"])).name
    return environment.from_string(template).render(
        name=name,
        summary=summary,
        data=data | {"summary": figures},
        is_offline="images" in data,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )

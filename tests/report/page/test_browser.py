import html
import json
import os
import re
import subprocess

import pytest

import hwnn
from tests.report.page.pages import CLASSES, COLUMNS, QUADRANTS, quadrant_data

pytestmark = pytest.mark.needs("chromium")

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
)
# The report runs no script, so a page around it does the measuring.
_VIEWER = """<!DOCTYPE html><meta charset="utf-8"><body>
<iframe src="report.html" width="340"></iframe><iframe src="report.html" width="1100"></iframe>
<script>
const views = [...document.querySelectorAll("iframe")];
onload = () => document.body.textContent = JSON.stringify(views.map(frame => {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  return {
    text: page.body.innerText,
    tags: all("*").map(each => each.localName),
    addresses: all("[src], [href]").map(each => each.src || each.href).map(each => each.slice(0, 5)),
    requests: frame.contentWindow.performance.getEntriesByType("resource").map(each => each.name),
    widths: all("img").map(each => each.naturalWidth && each.width),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  };
}));
</script>"""


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    """What Chromium makes of the page, on a phone's screen and on a wide one."""
    folder = tmp_path_factory.mktemp("browser")
    hwnn.make_report(QUADRANTS, folder / "report.html", data=quadrant_data(), vectors=50)
    (viewer := folder / "viewer.html").write_text(_VIEWER)
    flags = _FLAGS.split() + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, f"--user-data-dir={folder / 'profile'}", viewer.as_uri()]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", shown, re.DOTALL)[1]))


@pytest.mark.slow
def test_names_stay_text(views):
    for view in views:
        assert all(name in view["text"] for name in CLASSES + COLUMNS)
        assert not {"b", "script"} & set(view["tags"])


@pytest.mark.slow
def test_nothing_is_fetched(views):
    for view in views:
        assert set(view["addresses"]) == {"data:"} and view["requests"] == []


@pytest.mark.slow
def test_every_picture_is_drawn_and_the_page_fits_the_screen(views):
    for view in views:
        assert len(view["widths"]) == 7 and min(view["widths"]) > 250
        assert view["overflow"] == 0 and "PASS" in view["text"]

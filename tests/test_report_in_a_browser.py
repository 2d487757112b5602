import html
import json
import re
import shutil
import subprocess

import pytest

import vision_uq

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
PROBE = """<script>
addEventListener("load", () => {
  const slider = document.querySelector(".slider"), input = slider.querySelector("input");
  const seen = () => [...slider.querySelectorAll("img")].map(layer => +getComputedStyle(layer).opacity);
  const found = {before: seen(), broken: [...document.images].filter(image => !image.naturalWidth).length};
  input.value = 2.5;
  input.dispatchEvent(new Event("input"));
  found.after = seen();
  found.fetched = performance.getEntriesByType("resource").length;
  found.overflow = document.documentElement.scrollWidth > innerWidth;
  document.body.textContent = JSON.stringify(found);
});
</script>"""


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_report_opens_from_disk_and_its_slider_fades(segmenter_file, tmp_path):
    vision_uq.evaluate(segmenter_file, tmp_path, samples=2, overrides=["overlays=false"])
    page = tmp_path / "probed.html"
    page.write_text((tmp_path / "report.html").read_text("utf-8") + PROBE, "utf-8")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path}/profile"]
    shown = subprocess.run(
        [CHROMIUM, *options, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120
    )
    assert json.loads(html.unescape(re.search("<body>(.*)</body>", shown.stdout)[1])) == {
        "before": [1, 1, 0, 0, 0],
        "after": [1, 1, 1, 0.5, 0],
        "broken": 0,
        "fetched": 0,
        "overflow": False,
    }

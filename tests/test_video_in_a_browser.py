import os
import re
import shutil
import subprocess
import threading

import numpy as np
import pytest

from vision_uq.data.videos import writing_video

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
PAGE = """<video src="a.mp4" autoplay muted onerror="console.log('RESULT', this.error.message, 'END')"
onended="console.log('RESULT', this.videoWidth, this.getVideoPlaybackQuality().totalVideoFrames, 'END')"></video>"""
OPTIONS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--enable-logging=stderr",
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]  # fmt: skip


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_a_written_video_plays_to_its_end_with_every_frame(tmp_path):
    with writing_video(tmp_path / "a.mp4", 20) as append:
        for seconds in (0, 0.05, 0.1, 0.3, 0.35):
            append(np.full((45, 63, 3), 500 * seconds, np.uint8), seconds)
    (page := tmp_path / "a.html").write_text(PAGE)
    command = [CHROMIUM, *OPTIONS, f"--user-data-dir={tmp_path}/profile", page.as_uri()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as browser:
        (deadline := threading.Timer(120, browser.terminate)).start()
        result = next(filter(None, (re.search("RESULT (.*) END", line) for line in browser.stderr)), None)
        deadline.cancel(), browser.terminate()
    assert result and result[1] == "64 5"

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from vision_uq import DataError, VisionUQWarning
from vision_uq.data.videos import Video, writing_video

pytestmark = pytest.mark.filterwarnings("error::vision_uq.VisionUQWarning")
EVEN = [n / 10 for n in range(24)]
UNEVEN = [0, 0.04, 0.08, 0.5, 0.54, 2.0, 2.1, 2.14]
NOISE = np.random.default_rng(0).integers(8, size=(24, 32, 48, 3), dtype=np.uint8)


def film(path, times=EVEN, codec="libx264", sound=0, **options):
    """Frame n has the grey level 10 n, and a white corner at its top left."""
    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w", container_options=options) as container:
        stream = container.add_stream(codec, 10, {"g": "8", "crf": "8"} if codec == "libx264" else {})
        stream.width, stream.height = 48, 32
        if path.suffix not in (".avi", ".mpg"):
            stream.codec_context.time_base = Fraction(1, 1000)
        audio = container.add_stream("aac", 8000, layout="mono") if sound else None
        for index, seconds in enumerate(times):
            pixels = NOISE[index] + np.uint8(10 * index)
            pixels[:8, :8] = 255
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = round(1000 * seconds), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(audio.encode(silence) + audio.encode())
    return path


def read(path):
    """The frames' times, and their numbers."""
    frames = list(Video(path))
    return [round(seconds, 3) for seconds, _ in frames], [int(frame[16:].mean() // 10) for _, frame in frames]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".mov", ".ts"])
@pytest.mark.parametrize(("times", "sound"), [(EVEN, 0), (UNEVEN, 0), (EVEN, 6)])
def test_every_frame_comes_with_its_own_time(suffix, times, sound, tmp_path):
    assert read(film(tmp_path / f"a{suffix}", times, sound=sound)) == (times, list(range(len(times))))


def test_an_avi_with_reordered_frames_has_rising_times(tmp_path):
    assert read(film(tmp_path / "a.avi")) == (EVEN, list(range(24)))


def test_a_video_that_was_trimmed_without_recoding_starts_at_the_cut(tmp_path):
    with av.open(film(tmp_path / "whole.mp4")) as whole, av.open(tmp_path / "a.mp4", "w") as trimmed:
        stream = trimmed.add_stream_from_template(whole.streams.video[0])
        for packet in (packet for packet in whole.demux() if packet.size):
            shift = round(1.3 / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
            trimmed.mux(packet)
    assert read(tmp_path / "a.mp4") == (EVEN[:11], list(range(13, 24)))


@pytest.mark.parametrize(("suffix", "options"), [(".mp4", {"movflags": "faststart"}), (".mkv", {}), (".avi", {})])
def test_a_cut_file_keeps_the_frames_that_it_has(suffix, options, tmp_path):
    path = film(tmp_path / f"a{suffix}", **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.warns(VisionUQWarning, match=rf"a{suffix} is cut.*frame\(s\) are used"):
        _, numbers = read(path)
    assert numbers[:5] == [0, 1, 2, 3, 4] and len(numbers) < 24


def test_what_is_no_video_is_named(tmp_path):
    (tmp_path / "a.mp4").write_text("no video")
    with pytest.raises(DataError, match=r"a\.mp4: it is damaged"):
        Video(tmp_path / "a.mp4")


@pytest.mark.parametrize(("a", "b", "c", "d"), [(0, 1, -1, 0), (-1, 0, 0, -1), (0, -1, 1, 0)])
def test_a_phone_s_rotation_is_honoured_as_opencv_does(a, b, c, d, tmp_path):
    content = (path := film(tmp_path / "a.mp4", EVEN[:2])).read_bytes()
    at = content.index(b"tkhd") + 44
    matrix = (np.array([a, b, 0, c, d, 0, 0, 0, 2**14]) * 2**16).astype(">i4").tobytes()
    path.write_bytes(content[:at] + matrix + content[at + 36 :])
    capture = cv2.VideoCapture(str(path))
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    (_, frame), expected = next(iter(Video(path))), capture.read()[1]
    assert frame[0, 0, 0] < 128 and np.array_equal(frame > 128, expected > 128)


@pytest.mark.parametrize("size", [(31, 47), (10, 12_000)])
def test_a_written_video_is_h264_with_each_frame_at_its_time(size, tmp_path):
    with writing_video(tmp_path / "a.mp4", 4) as append:
        for seconds in UNEVEN:
            append(np.full((*size, 3), (200, 30, 90), np.uint8), seconds)
    with av.open(tmp_path / "a.mp4") as written:
        stream = written.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.pix_fmt) == ("h264", "yuv420p")
        assert [frame.time for frame in written.decode()] == UNEVEN
    np.testing.assert_allclose(next(iter(Video(tmp_path / "a.mp4")))[1][0, 0], (200, 30, 90), atol=4)

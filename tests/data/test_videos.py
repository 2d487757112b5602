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


@pytest.mark.parametrize(
    ("suffix", "codec", "options"),
    [(".mkv", "libx264", {}), (".webm", "libvpx", {}), (".mp4", "libx264", {"movflags": "faststart"})],
)
def test_the_loss_of_a_few_frames_is_reported(suffix, codec, options, tmp_path):
    path = tmp_path / f"a{suffix}"
    with av.open(path, "w", container_options=options) as container:
        stream = container.add_stream(codec, 30, width=48, height=32)
        for index in range(200):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(NOISE[index % 24], format="rgb24")))
        container.mux(stream.encode())
    assert len(list(Video(path))) == 200
    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    path.write_bytes(path.read_bytes()[: starts[-2]])
    with pytest.warns(VisionUQWarning, match=r"is cut.*198 frame\(s\)"):
        list(Video(path))


def film_planes(path, planes, pixel_format, **tags):
    """One frame of Y, U and V planes (3, H, W), without loss. `tags` are attributes of the codec."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10, {"qp": "0", "preset": "ultrafast"})
        stream.height, stream.width = planes.shape[1:]
        stream.pix_fmt = pixel_format
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        frame = av.VideoFrame(stream.width, stream.height, pixel_format)
        for plane, values in zip(frame.planes, planes, strict=True):
            plane.update(np.ascontiguousarray(values))
        container.mux(stream.encode(frame) + stream.encode())
    return next(iter(Video(path)))[1]


def yuv(rgb, red, blue):
    """From RGB (H, W, 3) in [0, 1] to limited-range planes on the scale of 8 bits, by the weights of red and blue."""
    luma = rgb @ [red, 1 - red - blue, blue]
    u, v = (rgb[..., 2] - luma) / (1 - blue), (rgb[..., 0] - luma) / (1 - red)
    return np.array([16 + 219 * luma, 128 + 112 * u, 128 + 112 * v])


def hlg(nits):
    """BT.2100's signal for a display of 1000 nits."""
    scene = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000)[..., None] ** (-0.2 / 1.2)
    return np.where(
        scene < 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(np.abs(12 * scene - 0.28466892)) + 0.55991073
    )


def pq(nits):
    power = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


@pytest.mark.parametrize(("transfer", "encode"), [(18, hlg), (16, pq)])
def test_hdr_video_has_the_colours_of_the_ordinary_picture_that_it_was_made_from(transfer, encode, tmp_path):
    colours = np.array([[(90, 100, 110), (200, 60, 50), (50, 190, 80), (230, 230, 230)]]).repeat(16, 0).repeat(16, 1)
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
    nits = 203 * (colours / 255) ** 2.4 @ to_bt2020.T  # BT.2408 puts an ordinary screen's white at 203
    nits[0, :4] = np.array([200, 300, 500, 1000])[:, None]
    planes = (4 * yuv(encode(nits), 0.2627, 0.0593)).round().astype("<u2")
    frame = film_planes(tmp_path / "a.mov", planes, "yuv444p10le", color_trc=transfer, color_primaries=9, colorspace=9)
    np.testing.assert_allclose(frame[8, 8::16], colours[8, 8::16], atol=3)
    assert (np.diff(frame[0, :4, 0].astype(int)) > 0).all()  # highlights stay apart


@pytest.mark.parametrize(
    ("size", "tags", "weights"),
    [
        ((720, 1280), {}, (0.2126, 0.0722)),
        ((480, 640), {}, (0.299, 0.114)),
        ((720, 1280), {"colorspace": 6}, (0.299, 0.114)),
        ((480, 640), {"colorspace": 1}, (0.2126, 0.0722)),
    ],
)
def test_untagged_hd_is_bt709_and_a_tag_wins(size, tags, weights, tmp_path):
    planes = yuv(np.full((*size, 3), (200, 60, 50)) / 255, *weights).round().astype(np.uint8)
    np.testing.assert_allclose(film_planes(tmp_path / "a.mp4", planes, "yuv444p", **tags)[9, 9], (200, 60, 50), atol=2)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("stored_width", [64, 128])
def test_pixels_that_are_not_square_get_the_shape_that_a_player_shows(stored_width, suffix, tmp_path):
    square = np.zeros((48, 96, 3))
    square[12:36, 24:48] = 1
    planes = yuv(cv2.resize(square, (stored_width, 48), interpolation=cv2.INTER_AREA), 0.299, 0.114).round()
    aspect = Fraction(96, stored_width)
    frame = film_planes(tmp_path / f"a{suffix}", planes.astype(np.uint8), "yuv444p", sample_aspect_ratio=aspect)
    assert np.array_equal(frame > 128, square > 0.5)

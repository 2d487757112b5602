"""From a video's decoded frames to arrays of square pixels, in the colours of an ordinary (BT.709) screen."""

from fractions import Fraction
from typing import Any

import av
import numpy as np

from vision_uq.runtime.limits import check_size

# FFmpeg's numbers for two colour matrices, for the HDR transfers PQ and HLG, and for BT.2020's primaries.
_BT709 = 1
_UNSPECIFIED = 2
_HDR_TRANSFERS = (16, 18)
_WIDE_PRIMARIES = 9
# From PQ to linear light, in which 1 is an ordinary screen's white (203 nits, as in BT.2408). Light up to 0.8 stays as
# it is. The rest, however bright, is bent into what is left, so that highlights keep their detail.
_COMPRESSED_LIGHT = (
    "st(0, pow(val / maxval, 1 / 78.84375));"
    "st(1, 10000 / 203 * pow(max(ld(0) - 0.8359375, 0) / (18.8515625 - 18.6875 * ld(0)), 1 / 0.1593017578125));"
    "maxval * if(lt(ld(1), 0.8), ld(1), 1 - 0.04 / (ld(1) - 0.6))"
)
_GAMMA = "maxval * pow(val / maxval, 1 / 2.4)"
# PyAV's FFmpeg has no zscale, and scale alone either clips the highlights or darkens the whole picture.
_TONE_MAPPING = (
    ("scale", "out_transfer=smpte2084:out_primaries=bt2020"),
    ("format", "gbrp16le"),
    ("lutrgb", ":".join(f"{channel}='{_COMPRESSED_LIGHT}'" for channel in "rgb")),
    # From the primaries of BT.2020 to those of BT.709, a row a colour. Each row's fourth number is for alpha.
    ("colorchannelmixer", "1.6605:-0.5876:-0.0728:0:-0.1246:1.1329:-0.0083:0:-0.0182:-0.1006:1.1187:0"),
    ("lutrgb", ":".join(f"{channel}='{_GAMMA}'" for channel in "rgb")),
    ("format", "rgb24"),
    ("buffersink", None),
)


class FrameConverter:
    """For the frames of one video stream. Errors name `what` it is."""

    def __init__(self, stream: av.VideoStream, what: str) -> None:
        self._what = what
        self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
        tags = stream.codec_context
        self._needs_tone_mapping = tags.color_trc in _HDR_TRANSFERS or tags.color_primaries == _WIDE_PRIMARIES
        # A filter graph can take seconds to set up, so it is kept for as long as the frames' size and format stay.
        self._graphs: dict[tuple[int, int, str], av.filter.Graph] = {}

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        """RGB uint8 (H, W, 3), or uint16 (H, W) for the 16 bits of grey that thermal and scientific cameras record."""
        width = max(1, round(frame.width * self._pixel_aspect))
        check_size(max(width, frame.width), frame.height, self._what)
        if frame.format.name.startswith("gray16"):
            return frame.to_ndarray(width=width, format="gray16le")
        if self._needs_tone_mapping:
            frame = self._tone_mapped(frame)
        # Players take a video that names no matrix for BT.709 if it is larger than standard definition.
        is_hd = max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) > 576
        is_bt709 = frame.colorspace == _BT709 or (is_hd and frame.colorspace == _UNSPECIFIED)
        # PyAV 16 applies the source's matrix only if the destination names another.
        matrices: dict[str, Any] = {"src_colorspace": "ITU709", "dst_colorspace": "ITU601"} if is_bt709 else {}
        return frame.to_ndarray(width=width, format="rgb24", **matrices)

    def _tone_mapped(self, frame: av.VideoFrame) -> av.VideoFrame:
        kind = (frame.width, frame.height, frame.format.name)
        if kind not in self._graphs:
            graph = av.filter.Graph()
            source = graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
            )
            graph.link_nodes(source, *(graph.add(name, options) for name, options in _TONE_MAPPING)).configure()
            self._graphs = {kind: graph}
        self._graphs[kind].vpush(frame)
        return self._graphs[kind].vpull()

"""Text as users save it reads like clean text, and damaged text is the product's own error."""

import contextlib
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data import making
from tests.data.making import MASK_FORMATS, POSE_FORMATS, write
from vision_uq import DataError, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore::vision_uq.VisionUQWarning")
FORMATS = [*POSE_FORMATS, *MASK_FORMATS, making.coco]
TABLES, JSON = {making.csv, making.colour_csv}, {making.nerfstudio, making.coco}


def separated_by(separator, text):
    return re.sub(r"(?<=\d) | (?=[-\d])|,", separator, text) if "\n" in text.strip() or "/" in text else text


def content(root):
    data = open_dataset(root, None)
    labels = (np.round(x.camera_to_world, 9) if x.mask is None else x.mask for x in data)
    return data.classes, [label.tolist() for label in labels]


# Each change, and the formats that may refuse it with a message that names the place.
VARIANTS = {
    "BOM": (lambda text: "\ufeff" + text, set()),
    "CRLF": (lambda text: text.replace("\n", "\r\n"), set()),
    "CR": (lambda text: text.replace("\n", "\r"), set()),
    "blank lines": (lambda text: "\n" + text.replace("\n", " \n\t\n"), set()),
    "tabs": (lambda text: separated_by("\t", text), JSON),
    "title": (lambda text: "Exported by my script\n\n" + text, {*JSON, making.seven_scenes, making.class_names}),
    "semicolons": (
        lambda text: re.sub(r"(?<=\d)\.(?=\d)", ",", separated_by(";", text)),
        {*JSON, *POSE_FORMATS} - TABLES,
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("make", FORMATS)
def test_a_variant_reads_the_same_or_names_the_place(make, variant, tmp_path):
    path, (change, may_refuse) = make(tmp_path), VARIANTS[variant]
    clean = content(tmp_path)
    write(path, change(path.read_text()))
    try:
        assert content(tmp_path) == clean
    except DataError as error:
        assert make in may_refuse, error
        assert re.search(rf"{re.escape(path.name)}.*line \d", str(error))


@pytest.mark.parametrize("make", [making.csv, making.colour_csv, making.cambridge, making.posenet_list, making.tum])
def test_a_header_may_be_in_any_letter_case(make, tmp_path):
    path = make(tmp_path)
    clean, (header, _, rest) = content(tmp_path), path.read_text().partition("\n")
    write(path, f"{header.upper()}\n{rest}")
    assert content(tmp_path) == clean


PIECES = st.sampled_from([*(x.encode() for x in ("nan", "inf", "1e999", "1e308", "9" * 400, "../", "²")), b"\xff"])
PIECES |= st.text(' \t\n,;:."#/\\-0179ex[]{}\0', max_size=3).map(str.encode)


@pytest.mark.parametrize("make", FORMATS)
def test_damaged_text_is_read_or_refused(make, tmp_path):
    make(tmp_path)
    texts = {
        path: path.read_bytes() for path in sorted(tmp_path.rglob("*")) if path.suffix in (".txt", ".csv", ".json")
    }

    @given(st.sampled_from(list(texts)), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), PIECES), max_size=3))
    def damage(path, edits):
        text = texts[path]
        for place, length, piece in edits:
            start = int(place * len(text))
            text = text[:start] + piece + text[start + length :]
        path.write_bytes(text)
        with contextlib.suppress(DataError):
            data = open_dataset(tmp_path, None)
            for sample in data:
                if sample.mask is None:
                    np.testing.assert_allclose(np.linalg.det(sample.camera_to_world), 1)
                else:
                    assert {*np.unique(sample.mask)} <= {*range(len(data.classes)), data.ignore_index}
        path.write_bytes(texts[path])

    damage()

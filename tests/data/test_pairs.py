"""Photos and labels that are handed over as a sequence."""

import numpy as np
import pytest

from tests.data.making import LABELS, POSE, photo, save, with_palette
from vision_uq import DataError
from vision_uq.data.pairs import masked_frames, posed_frames

CLASSES = ("a", "b", "c")


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["x/left.png", "y/right.jpg"], ["left", "right"]),
        (["day/rgb/0.png", "night/rgb/0.png"], ["day/rgb/0", "night/rgb/0"]),
        (["a.png", "a.png"], ["a", "a~2"]),
    ],
)
def test_paths_keep_their_names_without_the_folders_above(paths, names, tmp_path):
    for path in paths:
        photo(tmp_path / path)
    frames = masked_frames([(tmp_path / path, LABELS) for path in paths], CLASSES, ())
    assert [sample.name for sample in frames] == names
    assert [sample.name for sample in masked_frames(list(frames), CLASSES, ())] == names
    assert [sample.name for sample in posed_frames([(str(tmp_path / x), POSE) for x in paths], "metres")] == names


def test_arrays_are_numbered():
    assert [sample.name for sample in masked_frames([(LABELS, LABELS)] * 2, CLASSES, ())] == ["000000", "000001"]


def test_mask_files_whose_palettes_disagree_are_refused(tmp_path):
    colours = np.array([(0, 0, 0), (0, 255, 0), (255, 0, 0)])
    save(tmp_path / "0.png", with_palette(LABELS, colours))
    save(tmp_path / "1.png", with_palette(2 - LABELS, colours[::-1]))
    with pytest.raises(DataError, match=r"palettes disagree.*open_dataset"):
        masked_frames([(LABELS, tmp_path / f"{n}.png") for n in range(2)], CLASSES, ())

"""Drawn parts: a grained colour surface, with a dark scratch, a bright spot or a green stain on some."""

import cv2
import numpy as np

from tests.data.making import save

CLASSES = ("background", "scratch", "<b>spot")
SAMPLES = 4
# The inspection recipe, with a frozen encoder of random weights in place of the pretrained ones.
TINY = [
    "device=cpu", "train.precision=float32", "input.short_side=56", "train.steps=60", "train.batch_size=4",
    "train.learning_rate=0.05", "model.pretrained=false", "model.encoder.name=small", "model.encoder.outputs=[stem]",
    "model.encoder.dropout_after=[stem]", "model.detail_encoder=null", "model.widths=[8]", "cache.views=2",
    "loss.pixels=null", "data.folds=2", f"calibration.samples={SAMPLES}", "data.groups='(part[0-9]+)'",
]  # fmt: skip


def drawn(seed, kind=None, size=(48, 56)):
    """A photo and its mask. A `stain` is in no class."""
    rng = np.random.default_rng(seed)
    photo = cv2.blur(rng.normal(0, 25, size), (3, 3))[..., None] + (150, 130, 120)
    shape = np.zeros(size, np.uint8)
    x, y = (int(rng.integers(12, side - 12)) for side in size[::-1])
    if kind == "scratch":
        cv2.line(shape, (x - 10, y - int(rng.integers(-8, 8))), (x + 10, y), 1, 2)
    elif kind:
        cv2.circle(shape, (x, y), 5, 1, -1)
    photo[shape > 0] += {"scratch": -90, "<b>spot": 90, "stain": (-110, 70, -60), None: 0}[kind]
    return photo.clip(0, 255).astype(np.uint8), shape * np.uint8(CLASSES.index(kind) if kind in CLASSES else 0)


def write_parts(root, train=40, test=20):
    """Half of the parts are good. A defective training part has two shots, and the photos have two sizes."""
    for part in range(train + test):
        kind = (None, "scratch", "<b>spot", None)[(part + part // 4) % 4]
        for shot in range(2 if kind and part < train else 1):
            photo, mask = drawn((part, shot), kind, (60, 64) if part % 5 == 0 else (48, 56))
            for folder, pixels in (("images", photo), ("masks", mask)):
                save(root / ("train" if part < train else "test") / folder / f"part{part}_{shot}.png", pixels)
    (root / "classes.txt").write_text("\n".join(CLASSES))
    return root

"""Test photos as other cameras would have taken them: python -m benchmarks.other_cameras MODEL --scene DIR"""

import argparse
import io
import math

import numpy as np
from PIL import ExifTags, Image

import vision_uq
from vision_uq.data.exif import FULL_FRAME_DIAGONAL_MM
from vision_uq.data.orientation import turn_camera
from vision_uq.relocalisation.evaluation.metrics import PoseErrors

ZOOM = 1.3


def tagged(image, focal=None, orientation=1):
    """As a file with these EXIF tags would open. `focal` is in pixels."""
    exif, content = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    if focal:
        millimetres = round(focal / math.hypot(*image.size) * FULL_FRAME_DIAGONAL_MM)
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = millimetres
    image.save(content, "jpeg", quality=95, exif=exif)
    return Image.open(content)


def variants(sample):
    """By name, the photo and its true pose."""
    image, pose = Image.fromarray(sample.image), sample.camera_to_world
    (width, height), margin = image.size, (1 - 1 / ZOOM) / 2
    window = (margin * width, margin * height, (1 - margin) * width, (1 - margin) * height)
    zoomed = image.resize(image.size, Image.Resampling.BICUBIC, window)
    return {
        "as taken": (image, pose),
        "zoomed": (zoomed, pose),
        "zoomed, focal length in EXIF": (tagged(zoomed, ZOOM * sample.camera.fx), pose),
        "turned by EXIF": (tagged(image, orientation=6), turn_camera(pose, None, 6)[0]),
        "cut to a square": (image.crop(((width - height) // 2, 0, (width + height) // 2, height)), pose),
    }


def report(found):
    """From lists of (result, true pose) by variant."""
    usual = None
    for name, pairs in found.items():
        results, truth = zip(*pairs, strict=True)
        poses, localised, trusted = (
            np.array([getattr(x, field) for x in results]) for field in ("camera_to_world", "localised", "trusted")
        )
        errors = PoseErrors.between(poses, np.array(truth), localised)
        usual = usual or errors
        limits = (3 * np.maximum(x, np.median(x)) for x in (usual.position, usual.rotation))
        near = errors.within(*limits)
        print(
            f"{name:30} median {np.median(errors.position):.3f} and {np.median(errors.rotation):.2f} degrees, "
            f"{near.sum()} of {len(near)} within 3 times their usual error, {trusted.sum()} trusted, "
            f"{(trusted & ~near).sum()} of those beyond it"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--scene", required=True)
    arguments = parser.parse_args()
    model, found = vision_uq.load(arguments.model), {}
    for sample in vision_uq.open_dataset(arguments.scene, "test"):
        for name, (photo, pose) in variants(sample).items():
            found.setdefault(name, []).append((model.predict(photo), pose))
    report(found)


if __name__ == "__main__":
    main()

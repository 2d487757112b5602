"""Test photos as other cameras would have taken them: python -m benchmarks.other_cameras MODEL --scene DIR"""

import argparse
import io
import math
import re
from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
from PIL import ExifTags, Image

import vision_uq
from vision_uq.data.exif import FULL_FRAME_DIAGONAL_MM
from vision_uq.data.orientation import turn_camera
from vision_uq.relocalisation.evaluation.metrics import PoseErrors

ZOOM = 1.3
# In focal lengths. Taken for a turn, that is 5.7 degrees.
SLIDE = 0.1
ZOOM_PERCENTS = (1, 2, 5, 10, 30, 50)


def tagged(image, focal=None, orientation=1, digital_zoom=None):
    """As a file with these EXIF tags would open. `focal` is in pixels."""
    exif, content = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    if focal:
        millimetres = round(focal / math.hypot(*image.size) * FULL_FRAME_DIAGONAL_MM)
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = millimetres
    if digital_zoom:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DigitalZoomRatio] = digital_zoom
    image.save(content, "jpeg", quality=95, exif=exif)
    return Image.open(content)


def zoomed(image, x, y=None):
    """The middle of the image, enlarged by these factors to the same size."""
    margins = np.array(image.size) * (1 - 1 / np.array([x, y or x])) / 2
    return image.resize(image.size, Image.Resampling.BICUBIC, (*margins, *(image.size - margins)))


def sheared(image, pixels):
    """The last row lies this far beside the first, as under a rolling shutter."""
    coefficients = (1, pixels / image.height, -pixels / 2, 0, 1, 0)
    return image.transform(image.size, Image.Transform.AFFINE, coefficients, Image.Resampling.BICUBIC)


def slid(image, x, y):
    """Moved by these pixels, as by stabilisation. What comes into view is black."""
    return image.transform(image.size, Image.Transform.AFFINE, (1, 0, -round(x), 0, 1, -round(y)))


def fisheye(image, camera, strength=1.0):
    """At full strength, as an equidistant fisheye of the camera's focal length would see it."""
    focal, centre = np.array([camera.fx, camera.fy]), np.array([camera.cx, camera.cy])
    points = (np.dstack(np.meshgrid(range(image.width), range(image.height))) - centre) / focal
    angles = np.linalg.norm(points, axis=2, keepdims=True).clip(min=1e-9)
    source = points * (1 + strength * (np.tan(angles) / angles - 1)) * focal + centre
    return Image.fromarray(cv2.remap(np.asarray(image), source.astype(np.float32), None, cv2.INTER_CUBIC))


def variants(sample):
    """By name: the photo, its true pose, and the camera to give with it, if any."""
    image, pose = Image.fromarray(sample.image), sample.camera_to_world
    width, height = image.size
    camera = sample.camera.resized(width, height)
    photos = {
        "as taken": image,
        **{f"zoomed by {percent}%": zoomed(image, 1 + percent / 100) for percent in ZOOM_PERCENTS},
        "zoomed, focal length in EXIF": tagged(zoomed(image, ZOOM), ZOOM * camera.fx),
        "zoomed, digital zoom in EXIF": tagged(zoomed(image, ZOOM), camera.fx, digital_zoom=ZOOM),
        "cut by a 10-pixel border": image.crop((10, 10, width - 10, height - 10)),
        "cut by 5% at a corner": image.crop((width // 20, height // 20, width, height)),
        "cut by 20% at the top": image.crop((width // 10, height // 5, width - width // 10, height)),
        "slid sideways by a tenth": slid(image, SLIDE * camera.fx, 0),
        "slid upwards by a tenth": slid(image, 0, -SLIDE * camera.fy),
        "cut to a square": image.crop(((width - height) // 2, 0, (width + height) // 2, height)),
        **{f"sheared by {pixels} pixels": sheared(image, pixels) for pixels in (5, 20)},
        "squeezed by 2%": zoomed(image, 1, 1.02),
        "a fifth of a fisheye": fisheye(image, camera, 0.2),
        "fisheye": fisheye(image, camera),
        "mirrored": image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    }
    found = {name: (photo, pose, None) for name, photo in photos.items()}
    found["turned by EXIF"] = (tagged(image, orientation=6), turn_camera(pose, None, 6)[0], None)
    found["fisheye, camera given"] = (photos["fisheye"], pose, replace(camera, distortion=(), model="fisheye"))
    return found


def report(found, tolerance):
    """From lists of (result, true pose) by variant. The first variant gives the usual errors."""
    usual = None
    for name, pairs in found.items():
        results, truth = zip(*pairs, strict=True)
        poses, localised, trusted = (
            np.array([getattr(x, field) for x in results]) for field in ("camera_to_world", "localised", "trusted")
        )
        errors = PoseErrors.between(poses, np.array(truth), localised)
        usual = usual or errors
        near = errors.within(*(3 * np.maximum(x, np.median(x)) for x in (usual.position, usual.rotation)))
        covered = errors.position <= [x.position_radius(0.9) for x in results]
        reasons = Counter(" ".join(x.reason.split()[:4]) for x in results if x.reason)
        print(
            f"{name:29} median {np.median(errors.position):.3f} and {np.median(errors.rotation):.2f} degrees, "
            f"{near.sum()} of {len(near)} near, {trusted.sum()} trusted, {(trusted & covered).sum()} of those covered, "
            f"{(trusted & ~errors.within(*tolerance)).sum()} beyond the tolerance",
            dict(reasons),
        )


def score(model, frames, only=""):
    found = {}
    for sample in frames:
        for name, (photo, pose, camera) in variants(sample).items():
            if name == "as taken" or re.search(only, name):
                found.setdefault(name, []).append((model.predict(photo, camera=camera), pose))
    print("Tolerance:", model.tolerance)
    report(found, model.tolerance)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--scene", required=True)
    parser.add_argument("--only", default="", help="a regular expression for the variants' names")
    parser.add_argument("--every", type=int, default=1, help="take one test photo in so many")
    parser.add_argument("--tolerance", type=float, nargs=2, help="a length and degrees, in place of the model's")
    arguments = parser.parse_args()
    model = vision_uq.load(arguments.model)
    model.tolerance = arguments.tolerance or model.tolerance
    score(model, vision_uq.open_dataset(arguments.scene, "test")[:: arguments.every], arguments.only)


if __name__ == "__main__":
    main()

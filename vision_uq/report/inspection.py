"""A data set in words and in one picture, so that a user can see that it was read rightly."""

import io
from collections import Counter
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from vision_uq.data.dataset import SEGMENTATION, SPLITS, Dataset
from vision_uq.data.spacing import evenly_spaced
from vision_uq.drawing.overlays import blend_labels
from vision_uq.geometry.ground import ground_plane
from vision_uq.report.page import new_plot

PHOTOS = 6
ARROWS_A_SPLIT = 80
LONGEST_SIDE = 800


def describe_data(data: Dataset, sizes: Counter[tuple[int, int]], pixels: Mapping[str, np.ndarray]) -> str:
    """`sizes` counts the photos by (width, height). `pixels` gives, by split, each class's pixels and then void's."""
    splits = ", ".join(f"{len(data.split(name))} {name}" for name in SPLITS if data.split(name))
    shapes = ", ".join(f"{count} of {width}x{height}" for (width, height), count in sizes.most_common(4))
    lines = [
        f"Format: {data.format} ({data.task})",
        f"Frames: {splits or 'none'}" + (" (the data gives no splits, so these were made)" if data.made_splits else ""),
        f"Photos: {shapes or 'none'}" + (f", and {len(sizes) - 4} other sizes" if len(sizes) > 4 else ""),
    ]
    if data.window:
        lines.append(f"Window: {data.window[0]:g} is black and {data.window[1]:g} white. data.window sets another.")
    if data:
        lines += _classes(data, pixels) if data.task == SEGMENTATION else _poses(data)
    return "\n".join(lines)


def _classes(data: Dataset, pixels: Mapping[str, np.ndarray]) -> list[str]:
    names = [*(f"{index:>3} {name}" for index, name in enumerate(data.classes)), f"{data.ignore_index:>3} (void)"]
    splits = [name for name in SPLITS if name in pixels]
    width = max(16, *map(len, names))
    lines = [
        f"Classes: {len(data.classes)}. Any that no mask holds is left out below.",
        "",
        "Share of pixels".ljust(width) + "".join(f"{split:>9}" for split in splits),
    ]
    for index, name in enumerate(names):
        if any(counts[index] for counts in pixels.values()):
            lines.append(name.ljust(width) + "".join(f"{pixels[x][index] / pixels[x].sum():>9.2%}" for x in splits))
    return (
        lines + ["The data names no classes. Name them in classes.txt, or with data.classes=[a,b]."] * data.made_classes
    )


def _poses(data: Dataset) -> list[str]:
    centres = data.poses[:, :3, 3]
    camera = data.typical().camera
    extent = ", ".join(f"{axis} {x.min():.3f} to {x.max():.3f}" for axis, x in zip("xyz", centres.T, strict=True))
    return [f"Extent: {extent} ({data.units})", f"Commonest camera: {camera or 'unknown. Give it as data.camera.'}"]


def picture_of_data(data: Dataset) -> bytes:
    """A PNG of masks over photos, or of the cameras from above."""
    content = io.BytesIO()
    (_masks if data.task == SEGMENTATION else _cameras)(data).savefig(content, format="png", dpi=110)
    return content.getvalue()


def _masks(data: Dataset) -> Figure:
    shown = evenly_spaced(len(data), PHOTOS)
    rows = -(-len(shown) // 3)
    figure = Figure(figsize=(12, 3.2 * rows + 1), layout="constrained")
    present: set[int] = set()
    for place, index in enumerate(shown.tolist(), start=1):
        sample = data[index]
        axes = figure.add_subplot(rows, min(3, len(shown)), place)
        assert sample.mask is not None
        step = -(-max(sample.mask.shape) // LONGEST_SIDE)
        mask = sample.mask[::step, ::step]
        labels = np.where(mask == data.ignore_index, len(data.classes), mask)
        present.update(np.unique(labels).tolist())
        axes.imshow(blend_labels(sample.image[::step, ::step], labels, data.colours, opacity=0.55))
        axes.set_title(sample.name[-50:], fontsize=9, parse_math=False)
        axes.set_axis_off()
    names = (*data.classes, "(void)")
    colours = np.array([*data.colours, (0, 0, 0)]) / 255
    listed = sorted(present)
    patches = [Patch(color=colours[index]) for index in listed]
    # Matplotlib leaves out a label that starts with an underscore.
    legend = figure.legend(patches, [f" {names[index][:30]}" for index in listed], loc="outside lower center", ncols=7)
    for text in legend.get_texts():
        text.set(parse_math=False, fontsize=9)
    return figure


def _cameras(data: Dataset) -> Figure:
    plane = ground_plane(data.poses)
    centres = data.poses[:, :3, 3]
    figure = new_plot(height=7)
    (axes,) = figure.axes
    length = 0.06 * (np.ptp(centres @ plane.T, axis=0).max() or 1)
    for number, split in enumerate(SPLITS):
        if len(poses := data.split(split).poses):
            places = (poses[:, :3, 3] - centres.mean(axis=0)) @ plane.T
            ahead = length * poses[:, :3, 2] @ plane.T
            some = slice(None, None, -(-len(poses) // ARROWS_A_SPLIT))
            colour = f"C{number}"
            axes.plot(*places.T, ".", color=colour, markersize=5, label=split)
            axes.quiver(
                *places[some].T, *ahead[some].T, color=colour, angles="xy", scale_units="xy", scale=1, width=0.002
            )
            axes.update_datalim(places + ahead)
    axes.set(title="The cameras from above, and where they look", xlabel=data.units, ylabel=data.units)
    axes.set_aspect("equal", adjustable="datalim")
    axes.autoscale_view()
    axes.legend()
    return figure

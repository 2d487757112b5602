"""How far a reconstruction may be bent: draws of its poses' errors, from the linearised bundle adjustment.

Each draw disturbs the observations and the lenses, and follows how the adjustment would move the poses. Draws keep the
correlations between all poses in little room, so that a later fit to known positions can be applied to each.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.mapping.bundle import Bundle

DRAWS = 64
# The scale of the Cauchy loss in the last adjustment.
ROBUST_PIXELS = 0.5
# Keypoints err alike, through blur, rolling shutters and the viewing angle, so their errors do not average out. On the
# training photos of surveyed scenes, poses erred this many times as far as independent keypoints would let them.
SHARED_ERROR = 6.0
# How far a principal point usually is from the middle of the picture, in radians.
CENTRE_STD = 0.005
# The terms of a lens, with how far each is from its usual value: the focal length, k1, the principal point's x and y,
# the pixels' aspect, k2, p1 and p2.
LENS_STDS = np.array([0.5, 0.5, CENTRE_STD, CENTRE_STD, 0.001, 0.01, 0.0002, 0.0002])
FOCAL_AND_K1, CENTRE = slice(0, 2), slice(2, 4)
# Likewise for a camera that the user has calibrated.
GIVEN_LENS_STDS = np.array([0.001, 0.002, 0.0005, 0.0005, 0.0002, 0.002, 0.0001, 0.0001])
# It keeps the equations solvable, although the whole may be shifted, turned and scaled freely.
_DAMPING = 1e-10
# Of a vector whose coordinates are standard normal.
_MEDIAN_LENGTH_2D = 1.1774
_MEDIAN_LENGTH_3D = 1.5382


@dataclass(frozen=True, eq=False)
class Unknowns:
    """What an adjustment may change. Both sets hold indices of photos.

    Attributes:
        exact: The photos whose camera is given.
        fixed: The photos whose pose is given.
        with_centre: Whether the other cameras' principal points are estimated, beside their focal lengths and k1.
    """

    exact: Collection[int] = ()
    fixed: Collection[int] = ()
    with_centre: bool = False


@dataclass(frozen=True, eq=False)
class Drift:
    """K draws of an adjustment's errors.

    Attributes:
        poses: (K, N, 6), ordered as a pose's covariance. Unless poses were fixed, each holds an arbitrary similarity.
        centres: (K, C, 2), of the principal points of the C cameras that are not exact, in radians.
    """

    poses: np.ndarray
    centres: np.ndarray

    @property
    def knows_centres(self) -> bool:
        """Whether the photos tell every principal point better than taking it to be the picture's middle."""
        return bool((np.square(self.centres).mean(axis=(0, 2)) < CENTRE_STD**2).all())


def draw_drift(bundle: Bundle, unknowns: Unknowns, seed: int) -> Drift:
    """The errors of a bundle that has been adjusted in these unknowns."""
    rng = np.random.default_rng(seed)
    is_exact = np.isin(bundle.photos, list(unknowns.exact))
    kinds = list(dict.fromkeys(zip(bundle.cameras, is_exact, strict=True)))
    lens_of = np.array([kinds.index(kind) for kind in zip(bundle.cameras, is_exact, strict=True)])
    is_given = np.array([exact for _, exact in kinds])
    stds = np.where(is_given[:, None], GIVEN_LENS_STDS, LENS_STDS)
    is_estimated = np.zeros(stds.shape, bool)
    is_estimated[~is_given, FOCAL_AND_K1] = True
    is_estimated[~is_given, CENTRE] = unknowns.with_centre
    is_free = np.repeat(~np.isin(bundle.photos, list(unknowns.fixed)), 6)

    by_point, by_pose, by_lens, pixel_std = _derivatives(bundle, lens_of)
    # A term that is not estimated keeps its whole error, which bends the reconstruction instead.
    lens_errors = (stds * ~is_estimated).reshape(-1, 1) * rng.normal(size=(stds.size, DRAWS))
    disturbances = SHARED_ERROR * pixel_std * rng.standard_normal((by_lens.shape[0], DRAWS), np.float32)
    disturbances += by_lens @ lens_errors
    by_unknown = sparse.hstack([by_pose, by_lens], "csc")[:, np.r_[is_free, is_estimated.ravel()]]
    steps = np.zeros((is_free.size + stds.size, DRAWS))
    steps[np.r_[is_free, is_estimated.ravel()]] = _least_squares(by_unknown, by_point, disturbances)

    poses = steps[: is_free.size].T.reshape(DRAWS, -1, 6)
    lenses = steps[is_free.size :].T.reshape(DRAWS, *stds.shape)
    return Drift(poses, lenses[:, ~is_given, CENTRE])


def draw_misfit(fixed: Bundle, freed: Bundle, known: Collection[int], seed: int) -> np.ndarray:
    """Draws (K, 1, 6) of how far given poses disagree with their photos, which the photos that are added inherit.

    Both bundles are one reconstruction: with the `known` photos at their given poses, and after those were set free.
    """
    points = np.bincount(fixed.view_of, minlength=len(fixed.photos))
    is_known = np.isin(fixed.photos, list(known))
    rows = is_known & (points >= np.median(points[is_known]) / 2)
    given = fixed.poses[rows]
    found = Similarity.between_poses(freed.poses[rows], given).poses(freed.poses[rows])
    shifts = found[:, :3, 3] - given[:, :3, 3]
    turns = Rotation.from_matrix(found[:, :3, :3] @ given[:, :3, :3].swapaxes(1, 2)).as_rotvec()
    stds = [np.median(np.linalg.norm(x, axis=1)) / _MEDIAN_LENGTH_3D for x in (shifts, turns)]
    return np.repeat(stds, 3) * np.random.default_rng([seed, 1]).normal(size=(DRAWS, 1, 6))


def _derivatives(
    bundle: Bundle, lens_of: np.ndarray
) -> tuple[sparse.csr_array, sparse.csr_array, sparse.csr_array, float]:
    """How the weighted observations (2 M,) move with the points, poses and lenses; and their noise in pixels."""
    arms = bundle.arms
    to_camera = bundle.poses[bundle.view_of, :3, :3].swapaxes(1, 2)
    in_camera = np.einsum("mij,mj->mi", to_camera, arms)
    projected = in_camera[:, :2] / in_camera[:, 2:]
    focals = np.array([camera.fx for camera in bundle.cameras])[bundle.view_of]
    misses = focals * np.linalg.norm(bundle.rays - projected, axis=1)
    weights = (focals / np.hypot(1, misses / ROBUST_PIXELS))[:, None, None]

    by_point = weights * (to_camera[:, :2] - projected[:, :, None] * to_camera[:, 2:]) / in_camera[:, 2, None, None]
    by_pose = np.concatenate([-by_point, np.cross(by_point, arms[:, None])], axis=2)
    return (
        _block_rows(by_point, bundle.point_of, len(bundle.points)),
        _block_rows(by_pose, bundle.view_of, len(bundle.poses)),
        _block_rows(weights * _by_lens(bundle.rays), lens_of[bundle.view_of], lens_of.max() + 1),
        float(np.median(misses) / _MEDIAN_LENGTH_2D),
    )


def _by_lens(rays: np.ndarray) -> np.ndarray:
    """How rays (M, 2) move with each term of `LENS_STDS`, (M, 2, 8)."""
    x, y = rays.T
    one, zero = np.ones_like(x), np.zeros_like(x)
    # Far from the axis, where only a fisheye sees, a pinhole's distortion would grow without bound.
    squared = (x**2 + y**2).clip(max=1)
    along_x = [x, x * squared, one, zero, x, x * squared**2, 2 * x * y, squared + 2 * x**2]
    along_y = [y, y * squared, zero, one, -y, y * squared**2, squared + 2 * y**2, 2 * x * y]
    return np.array([along_x, along_y]).transpose(2, 0, 1)


def _block_rows(blocks: np.ndarray, columns: np.ndarray, column_count: int) -> sparse.csr_array:
    """A matrix with one of the blocks (M, R, C) in each row of blocks, at these columns (M,)."""
    count, height, width = blocks.shape
    return sparse.bsr_array((blocks, columns, np.arange(count + 1)), (count * height, column_count * width)).tocsr()


def _least_squares(by_unknown: sparse.csc_array, by_point: sparse.csr_array, targets: np.ndarray) -> np.ndarray:
    """The unknowns' steps that fit each column of `targets` best. The Schur complement eliminates the points."""
    blocks = (by_point.T @ by_point).tobsr((3, 3))
    damping = _DAMPING * np.trace(blocks.data, axis1=1, axis2=2)[:, None, None] * np.eye(3)
    inverse = sparse.bsr_array((np.linalg.inv(blocks.data + damping), blocks.indices, blocks.indptr), blocks.shape)
    coupling = by_unknown.T @ by_point
    through_points = coupling @ inverse.tocsr()
    normal = by_unknown.T @ by_unknown
    diagonal = normal.diagonal()
    reduced = normal - through_points @ coupling.T + sparse.diags_array(_DAMPING * np.where(diagonal > 0, diagonal, 1))
    return splu(reduced.tocsc()).solve(by_unknown.T @ targets - through_points @ (by_point.T @ targets))

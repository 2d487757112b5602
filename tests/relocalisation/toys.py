"""An extractor, a matcher and a pose estimator, as someone outside the package would write them."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch

from vision_uq.relocalisation.estimator import Estimate, PoseEstimator
from vision_uq.relocalisation.settings import RetrievalSettings


class CornerPatches:
    """Corners, described by the grey levels around them: float16 (N, 81), where SIFT has uint8 (N, 128)."""

    def extract(self, image, size, count):
        grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size).astype(np.float32)
        corners = cv2.goodFeaturesToTrack(grey, count, 0.005, 3)
        if corners is None:
            return np.zeros((0, 2)), np.zeros((0, 81), np.float16)
        corners = cv2.cornerSubPix(grey, corners, (2, 2), (-1, -1), (cv2.TERM_CRITERIA_COUNT, 5, 0))[:, 0]
        patches = np.array([cv2.getRectSubPix(grey, (9, 9), corner.tolist()).ravel() for corner in corners])
        return corners.astype(np.float64), (patches - patches.mean(axis=1, keepdims=True)).astype(np.float16)


class RatioTest:
    """OpenCV's nearest neighbours by distance, where the second nearest is much farther."""

    def match(self, first, second):
        pairs = cv2.BFMatcher().knnMatch(first.astype(np.float32), second.astype(np.float32), 2)
        found = [pair[0] for pair in pairs if len(pair) == 2 and pair[0].distance < 0.7 * pair[1].distance]
        return np.array([x.queryIdx for x in found], int), np.array([x.trainIdx for x in found], int)


class Neighbours(PoseEstimator):
    """The samples are the poses of the most similar training views."""

    def __init__(self, scene, camera, count):
        super().__init__(scene, camera)
        self.count = count

    def estimate(self, query):
        _, views = self.references.most_similar(query.descriptors, self.count)
        return Estimate.from_samples(self.references.poses[torch.t(views).cpu()])


@dataclass
class NeighboursSettings(RetrievalSettings):
    architecture: str = "neighbours"
    count: int = 3

    def build_estimator(self, scene, camera):
        return Neighbours(scene, camera, self.count)

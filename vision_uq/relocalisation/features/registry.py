"""The extractors and matchers, by the names that settings and model files use."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from vision_uq.relocalisation.features.aliked import Aliked
from vision_uq.relocalisation.features.keypoints import Extractor, Matcher
from vision_uq.relocalisation.features.learned_extractor import LearnedExtractor
from vision_uq.relocalisation.features.mutual_nearest import LENIENT_RATIO, MutualNearest
from vision_uq.relocalisation.features.sift import Sift
from vision_uq.relocalisation.geometric.settings import GeometryOptions
from vision_uq.runtime.errors import ConfigError

SIFT, ALIKED = "sift", "aliked"
EXTRACTORS: dict[str, Callable[[], Extractor]] = {SIFT: Sift, ALIKED: Aliked}
MATCHERS: dict[str, Callable[[], Matcher]] = {
    "mutual_nearest": MutualNearest,
    "lenient_nearest": partial(MutualNearest, LENIENT_RATIO),
}


@dataclass(frozen=True)
class LocalFeatures:
    """The extractor and the matcher of one map, and their `names`. Its queries and its mapping use the same two."""

    extractor: Extractor
    matcher: Matcher
    names: tuple[str, str]

    @classmethod
    def named(cls, extractor: str, matcher: str | None = None) -> "LocalFeatures":
        """By default, with the matcher that suits the extractor. A learned extractor has no trained weights yet."""
        matcher = matcher or ("lenient_nearest" if extractor == ALIKED else "mutual_nearest")
        for key, name, known in (("extractor", extractor, EXTRACTORS), ("matcher", matcher, MATCHERS)):
            if name not in known:
                raise ConfigError(f"Unknown model.{key} '{name}'. Choose from: {', '.join(known)}.")
        return cls(EXTRACTORS[extractor](), MATCHERS[matcher](), (extractor, matcher))

    @classmethod
    def chosen(cls, choice: str | None, options: GeometryOptions, pretrained: bool) -> "LocalFeatures":
        """Those of a new map, with their weights.

        Args:
            choice: The setting `features=`: an extractor's name, a file of ALIKED's weights, or None for the options'.
            options: The model's settings.
            pretrained: Whether a learned extractor downloads its weights, where no file gives them.
        """
        weights = Path(choice).expanduser() if choice and choice not in EXTRACTORS else None
        if weights and not weights.is_file():
            raise ConfigError(
                f"features={choice} is no extractor and no file. Choose from: {', '.join(EXTRACTORS)}, or give a file "
                "of ALIKED's weights."
            )
        extractor = ALIKED if weights else choice or options.extractor
        if options.extractor not in (SIFT, extractor):
            raise ConfigError(f"features={choice} contradicts model.extractor={options.extractor}. Give one of them.")
        features = cls.named(extractor, options.matcher)
        if weights and isinstance(features.extractor, Aliked):
            features.extractor.read_weights(weights)
        elif pretrained and isinstance(features.extractor, LearnedExtractor):
            features.extractor.download()
        return features

    @property
    def fingerprint(self) -> tuple[str, ...]:
        """The names and a checksum of any weights. Features with the same fingerprint find the same matches."""
        content = b"".join(x.cpu().numpy().tobytes() for x in self.tensors().values())
        return (*self.names, f"{zlib.crc32(content):08x}") if content else self.names

    def to(self, device: torch.device) -> "LocalFeatures":
        """Move a learned extractor to the device, and return these same features."""
        if isinstance(self.extractor, LearnedExtractor):
            self.extractor.to(device)
        return self

    def tensors(self) -> dict[str, Tensor]:
        """The extractor's weights, if it has any."""
        return self.extractor.tensors() if isinstance(self.extractor, LearnedExtractor) else {}

    def load_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        if isinstance(self.extractor, LearnedExtractor):
            self.extractor.load_tensors(tensors)

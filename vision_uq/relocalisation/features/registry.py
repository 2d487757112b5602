"""The extractors and matchers, by the names that `model.extractor`, `model.matcher` and model files use."""

from collections.abc import Callable
from dataclasses import dataclass

from vision_uq.relocalisation.features.keypoints import Extractor, Matcher
from vision_uq.relocalisation.features.mutual_nearest import MutualNearest
from vision_uq.relocalisation.features.sift import Sift
from vision_uq.runtime.errors import ConfigError

EXTRACTORS: dict[str, Callable[[], Extractor]] = {"sift": Sift}
MATCHERS: dict[str, Callable[[], Matcher]] = {"mutual_nearest": MutualNearest}


@dataclass(frozen=True)
class LocalFeatures:
    """The extractor and the matcher of one map. Its queries and its structure from motion use the same two."""

    extractor: Extractor
    matcher: Matcher

    @classmethod
    def named(cls, extractor: str, matcher: str) -> "LocalFeatures":
        for key, name, known in (("extractor", extractor, EXTRACTORS), ("matcher", matcher, MATCHERS)):
            if name not in known:
                raise ConfigError(f"Unknown model.{key} '{name}'. Choose from: {', '.join(known)}.")
        return cls(EXTRACTORS[extractor](), MATCHERS[matcher]())

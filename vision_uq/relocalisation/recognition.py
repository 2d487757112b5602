"""Which of several scenes a photo shows."""

from collections.abc import Mapping
from dataclasses import dataclass

from vision_uq.data.photos import ImageSource
from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.results import Localisation
from vision_uq.runtime.errors import ConfigError


@dataclass(frozen=True, eq=False)
class Recognition:
    """`scene` names the model with the lowest score, and `results` holds every model's answer."""

    scene: str
    results: dict[str, Localisation]

    @property
    def result(self) -> Localisation:
        """The pose in that scene. Some scene always wins, so check `result.trusted`: the photo may show none."""
        return self.results[self.scene]


def recognise_scene(
    models: Mapping[str, Relocaliser],
    image: ImageSource,
    samples: int = 40,
    seed: int = 0,
    camera: Camera | None = None,
) -> Recognition:
    """Localise a photo with each of several models, and pick the surest.

    A score is a percentile among the model's own held-out frames, so scenes of any size and units can be compared.

    Args:
        models: Calibrated relocalisers, by the name of their scene.
        image: The photo, as for `Relocaliser.predict`.
        samples: For each model.
        seed: For each model.
        camera: The photo's intrinsics.

    Returns:
        The winning `scene` and its `result`, and all `results`. Some scene always wins, so check `result.trusted`.

    Raises:
        ConfigError: `models` is not such a mapping, or `samples` is 1.

    Example:
        ```python
        found = vision_uq.recognise_scene({"kitchen": kitchen, "office": office}, "photo.jpg")
        print(found.scene if found.result.trusted else "somewhere else")
        ```
    """
    if not (isinstance(models, Mapping) and models and all(isinstance(m, Relocaliser) for m in models.values())):
        raise ConfigError("Give relocalisers by name, such as {'kitchen': vision_uq.load(path)}.")
    if samples == 1:
        raise ConfigError("One sample has no spread, so it cannot tell scenes apart. Use about 40.")
    results = {name: model.predict(image, samples, seed, camera) for name, model in models.items()}
    return Recognition(min(results, key=lambda name: (results[name].score, not results[name].localised)), results)

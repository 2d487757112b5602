"""Fetching pretrained weights, with the hub's client replaced."""

import pytest

from vision_uq import ConfigError
from vision_uq.encoders.backbones import REVISIONS
from vision_uq.encoders.dinov2 import dinov2
from vision_uq.encoders.timm_models import resnet


class ProxyError(Exception):
    """Like that of the hub's HTTP library, which is no OSError."""


@pytest.mark.parametrize(
    ("repository", "build"),
    [
        ("facebook/dinov2-small", lambda: dinov2("dinov2-small", (28, 28), pretrained=True)),
        ("timm/resnet18.a1_in1k", lambda: resnet("resnet18", pretrained=True)),
    ],
)
def test_a_pinned_revision_is_asked_for_and_a_refusal_names_its_cause(repository, build, monkeypatch):
    asked = []

    def refuse(repo_id, filename, revision=None, **_):
        asked.append((repo_id, revision))
        raise ProxyError("403 Forbidden")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    monkeypatch.setattr("timm.models._hub.hf_hub_download", refuse)
    with pytest.raises(ConfigError, match=r"ProxyError: 403 Forbidden.*model.pretrained=false"):
        build()
    assert asked == [(repository, REVISIONS[repository])]

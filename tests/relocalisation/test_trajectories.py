import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import vision_uq
from tests.data import making
from vision_uq import open_dataset
from vision_uq.data.images import write_image
from vision_uq.relocalisation.trajectories import hloc_names, write_hloc, write_tum

# A quarter turn about z, in map coordinates.
POSE = np.array([[0, -1, 0, 5e6], [1, 0, 0, 2], [0, 0, 1, 3], [0, 0, 0, 1.0]])


def test_tum_holds_the_centre_and_xyzw(tmp_path):
    write_tum(tmp_path / "poses.txt", [1305031102.175304], POSE[None])
    expected = [1305031102.175304, 5e6, 2, 3, 0, 0, 0.5**0.5, 0.5**0.5]
    np.testing.assert_allclose(np.loadtxt(tmp_path / "poses.txt"), expected, rtol=0, atol=1e-6)


def test_hloc_maps_the_world_into_the_camera(tmp_path):
    write_hloc(tmp_path / "poses.txt", ["my run/a.png"], POSE[None])
    name, *fields = (tmp_path / "poses.txt").read_text().split()
    w, x, y, z, *shift = map(float, fields)
    ahead = (POSE @ [0.5, 0, 2, 1])[:3]
    np.testing.assert_allclose(Rotation.from_quat([x, y, z, w]).apply(ahead) + shift, [0.5, 0, 2], atol=1e-6)
    assert name == "my%20run/a.png"


@pytest.mark.filterwarnings("ignore:.*gives no splits")
@pytest.mark.parametrize(
    ("make", "inner", "name"),
    [
        (making.colmap, "", "a b.jpg"),
        (making.colmap, "sparse/0", "a b.jpg"),
        (making.nerfstudio, "", "a.png"),
        (making.csv, "", "a.png"),
        (making.seven_scenes, "", "seq-01/frame-000000.color.png"),
        (making.cambridge, "", "seq1/a.png"),
    ],
)
def test_hloc_s_names_are_those_of_a_colmap_model(make, inner, name, tmp_path):
    make(tmp_path)
    assert hloc_names(open_dataset(tmp_path / inner)) == [name]


@pytest.mark.parametrize("listing", ["poses.csv", "transforms.json"])
def test_photos_outside_the_data_are_named_without_the_users_folders(listing, tmp_path):
    photos = [tmp_path / "alice" / "photos" / f"{number}.png" for number in range(3)]
    for number, path in enumerate(photos):
        write_image(path, np.full((48, 64, 3), number, np.uint8))
    rows = ["image,x,y,z,qw,qx,qy,qz", *(f"{path},{x},0,0,1,0,0,0" for x, path in enumerate(photos))]
    frames = [{"file_path": str(path), "transform_matrix": np.eye(4).tolist()} for path in photos]
    (root := tmp_path / "data").mkdir()
    (root / listing).write_text("\n".join(rows) if listing == "poses.csv" else json.dumps({"frames": frames}))
    names = hloc_names(vision_uq.open_dataset(root, "all"))
    assert [name.rpartition("/")[2] for name in names] == ["0.png", "1.png", "2.png"]
    assert "alice" not in "".join(names)

"""Reading the known positions of photos."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from vision_uq import ConfigError, DataError
from vision_uq.geometry.geodesy import look_like_degrees
from vision_uq.relocalisation.mapping.positions import KnownPositions

# At 52 degrees on WGS 84, a degree of longitude is 68,678 m and one of latitude 111,267 m.
EAST, NORTH = 6.8678, 11.1267


def read(text, folder, accuracy=None):
    (folder / "positions.csv").write_bytes(text.encode())
    return KnownPositions.read_table(folder / "positions.csv", str, accuracy).by_name


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,x,y,z\na,0,0,0\nb,1.5,0,0\nc,0,2,0\n", None),
        ("\ufeffSurvey\r\nZ;Y;X;Image\r\n0;0;0;a\r\n;;;\r\n0;0;1,5;b\r\n0;2;0;c\r\n", None),
        ("image,x,y,z\na,0,0,0\nb,1,0,0\nc,2,0,0\n", "on a line"),
        ("image,x,y,z\na,0,0,0\nb,1,0,0\n", "three are needed"),
        ("image,x,y,z\na,0,0,0\na,1,0,0\n", "line 3: each photo needs one row"),
        ("image,x,y,z\na,0,n/a,0\n", "column y"),
        ("image,x,y,z,accuracy\na,0,0,0,-1\n", "line 2: the accuracy is a standard deviation"),
        ("image,x,y,z,accuracy\na,0,0,0,1\nb,1,0,0,\nc,0,2,0,1\n", "no accuracy for b"),
        ("a,0,0,0\n", "needs a header"),
        ("image,x,y,z\na,9.00011,52.00002,33\nb,9.00007,52.00004,33\nc,9.00008,52.00007,33\n", "latitude, longitude"),
        ("image,x,y,z\na,-33.861,151.21,9\nb,-33.868,151.2,41\nc,-33.86,151.22,20\n", "latitude, longitude"),
        ("image,latitude,longitude\na,52,9\n", "longitude,altitude"),
        ("image,lat,lon,alt\na,151.2,-33.8,0\n", "line 2: .*latitude from -90 to 90"),
    ],
)
def test_a_table_of_positions_is_read_or_its_fault_named(text, cause, tmp_path):
    if cause:
        with pytest.raises(DataError, match=cause):
            read(text, tmp_path)
    else:
        found = {name: position.point for name, position in read(text, tmp_path).items()}
        assert found == {"a": (0, 0, 0), "b": (1.5, 0, 0), "c": (0, 2, 0)}


def test_each_row_may_state_its_accuracy_and_the_setting_is_for_the_others(tmp_path):
    text = "image;x;y;z;Accuracy (m)\na;0;0;0;0,5\nb;1;0;0;{}\nc;0;2;0;0\n"
    assert [x.accuracy for x in read(text.format(""), tmp_path, accuracy=3).values()] == [0.5, 3, 0]
    with pytest.raises(ConfigError, match="Leave accuracy= out"):
        read(text.format(1), tmp_path, accuracy=3)


def test_latitude_and_longitude_become_metres_east_north_and_up(tmp_path):
    found = read("Image,Longitude,Latitude,Altitude (m)\na,9,52,33\nb,9.0001,52,33\nc,9,52.0001,35", tmp_path)
    np.testing.assert_allclose([x.point for x in found.values()], [[0, 0, 0], [EAST, 0, 0], [0, NORTH, 2]], atol=1e-3)


def test_gps_tags_give_positions_in_any_hemisphere_and_photos_without_a_fix_give_none(tmp_path):
    gps = ExifTags.GPS
    origin = {gps.GPSLatitudeRef: "S", gps.GPSLatitude: (52, 0, 0), gps.GPSLongitudeRef: "W"}
    origin |= {gps.GPSLongitude: (9, 30, 0), gps.GPSAltitude: 1, gps.GPSHPositioningError: 4}
    photos = {
        "origin": origin,
        "west": origin | {gps.GPSLongitude: (9, 30, 0.36), gps.GPSHPositioningError: 2},
        "south": origin | {gps.GPSLatitude: (52, 0, 0.36), gps.GPSAltitudeRef: b"\x01"},
        "zeros": origin | {gps.GPSLatitude: (0, 0, 0), gps.GPSLongitude: (0, 0, 0)},
        "untagged": {},
    }
    files = {name: tmp_path / f"{name}.jpg" for name in photos}
    for name, tags in photos.items():
        exif = Image.Exif()
        exif[ExifTags.IFD.GPSInfo] = tags
        Image.new("RGB", (8, 8)).save(files[name], exif=exif)
    found = KnownPositions.read_tags(files, None).by_name.values()
    np.testing.assert_allclose([x.point for x in found], [[0, 0, 0], [-EAST, 0, 0], [0, -NORTH, -2]], atol=1e-3)
    assert [x.accuracy for x in found] == [4, 2, 4]
    del files["west"]
    with pytest.raises(DataError, match="2 of the 4 photos have a GPS position"):
        KnownPositions.read_tags(files, None)


@pytest.mark.parametrize(("origin", "size"), [((0, 0), 0.03), ((9, 52), 2), ((500_000, 5_760_000), 0.05)])
def test_small_or_distant_scenes_in_metres_are_not_taken_for_degrees(origin, size):
    assert not look_like_degrees(np.array([*origin, 0]) + size * np.eye(3))

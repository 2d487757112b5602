import http.server
import io
import threading
import zipfile

import pytest

from tests.data import making
from vision_uq import open_dataset
from vision_uq.cli.main import main


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def members(folder, prefix):
    return {f"{prefix}/{x.relative_to(folder).as_posix()}": x.read_bytes() for x in folder.rglob("*") if x.is_file()}


@pytest.fixture
def fetch(tmp_path, capsys, monkeypatch):
    """Serves `content` on loopback, and runs the command against it."""
    served = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(served["status"])
            self.send_header("Content-Length", str(len(served["content"]) + served["withheld"]))
            self.end_headers()
            self.wfile.write(served["content"])

        def log_message(self, *_):
            pass

    def run(words, content, withheld=0, status=200):
        served.update(content=content, withheld=withheld, status=status)
        url = f"http://127.0.0.1:{server.server_port}/data.zip"
        return main(["download", *words.split(), f"out={tmp_path / 'data'}", f"url={url}"]), capsys.readouterr().err

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield run
        server.shutdown()


@pytest.fixture
def scene(tmp_path):
    making.seven_scenes(tmp_path / "made")
    sequence = zipped(members(tmp_path / "made/seq-01", "seq-01"))
    return zipped({"chess/TrainSplit.txt": "sequence1\n", "chess/seq-01.zip": sequence})


def test_a_scene_is_unpacked_down_to_its_sequences_and_never_replaced(fetch, scene, tmp_path):
    code, shown = fetch("name=seven_scenes scene=Chess", scene)
    assert (code, "no commercial use" in shown) == (0, True)
    assert len(open_dataset(tmp_path / "data/seven_scenes/chess")) == 1
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["seven_scenes"]
    assert "there already" in fetch("name=seven_scenes scene=chess", scene)[1]


def test_camvid_and_cambridge_are_found_inside_their_zip_files(fetch, tmp_path):
    making.pairs(tmp_path / "a", [making.LABELS], "train", "trainannot"), making.cambridge(tmp_path / "b")
    assert fetch("name=camvid", zipped({"Repo/Models/x": "", **members(tmp_path / "a", "Repo/CamVid")}))[0] == 0
    assert fetch("name=cambridge scene=ShopFacade", zipped(members(tmp_path / "b", "ShopFacade")))[0] == 0
    found = [open_dataset(tmp_path / "data" / name).format for name in ("camvid", "cambridge/ShopFacade")]
    assert found == ["camvid", "cambridge"]


@pytest.mark.parametrize(
    ("serve", "cause"),
    [
        (lambda scene: (scene[:100], len(scene) - 100), "broke off"),
        (lambda scene: (b"", 0, 404), "404"),
        (lambda scene: (b"<html>Please log in</html>",), "no zip file"),
        (lambda scene: (zipped({"readme.txt": ""}),), "holds no data"),
        (lambda scene: (zipped({"../outside.txt": ""}),), "leads out"),
    ],
)
def test_a_failure_leaves_nothing_behind(serve, cause, fetch, scene, tmp_path):
    code, shown = fetch("name=seven_scenes scene=chess", *serve(scene))
    assert (code, cause in shown, list((tmp_path / "data").iterdir())) == (1, True, [])


def test_ctrl_c_while_unpacking_leaves_nothing_behind(fetch, scene, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(zipfile.ZipFile, "extract", interrupt)
    assert (fetch("name=seven_scenes scene=chess", scene)[0], list((tmp_path / "data").iterdir())) == (130, [])

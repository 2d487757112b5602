"""The photos and videos that `predict` and `rank` are given."""

from collections import Counter
from pathlib import Path

from vision_uq.data.images import image_tree, natural_key
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.settings import UnlabelledSettings


def paths_of(settings: UnlabelledSettings) -> tuple[Path, Path, Path]:
    """The model file, the input and the output folder."""
    if not (settings.checkpoint and settings.input and settings.out):
        raise ConfigError("Give checkpoint=FILE input=IMAGE|FOLDER|VIDEO out=DIR.")
    checkpoint, source, out = (Path(x).expanduser() for x in (settings.checkpoint, settings.input, settings.out))
    if not source.exists():
        raise DataError(f"There is no file or folder at {source}.")
    if source.is_dir() and source.resolve().is_relative_to(out.resolve()):
        raise ConfigError(f"The results would mix with the input. Choose an out=DIR that does not hold {source}.")
    return checkpoint, source, out


def find_inputs(source: Path, out: Path, suffixes: frozenset[str]) -> dict[str, Path]:
    """By a name that is unique in any letter case: the path below `source`, suffix included. `out` is passed over."""
    if not source.is_dir():
        return {source.name: source}
    found, seen, results = {}, Counter[str](), out.resolve()
    paths = (path for path in image_tree(source, suffixes) if not path.resolve().is_relative_to(results))
    for path in sorted(paths, key=lambda path: [natural_key(part) for part in (str(path.parent), path.name)]):
        name = path.relative_to(source).as_posix()
        seen[name.casefold()] += 1
        found[name if seen[name.casefold()] == 1 else f"{name}~{seen[name.casefold()]}"] = path
    if not found:
        raise DataError(f"{source} holds no file that ends in {', '.join(sorted(suffixes))}.")
    return found

"""The same as `vision-uq train`. Add --help to see every setting."""

import sys

from vision_uq.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

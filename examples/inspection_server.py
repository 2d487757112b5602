"""Serve an inspection model over HTTP. It needs `pip install fastapi uvicorn`.

MODEL=runs/parts/model.safetensors uvicorn --factory examples.inspection_server:create_app
curl --data-binary @photo.jpg localhost:8000/inspect
"""

import io
import os
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from PIL import Image

import vision_uq


def create_app(path: str | None = None, escapes: float = 0.1, false_rejects: float = 0.1) -> FastAPI:
    app = FastAPI()
    model = vision_uq.load(path or os.environ["MODEL"])
    assert isinstance(model, vision_uq.Segmenter)
    # Rates that the model cannot keep stop the server now, and not at the first part.
    model.predict(Image.new("RGB", (64, 64))).decision(escapes, false_rejects)

    def inspect(content: bytes) -> dict[str, Any]:
        try:
            return model.predict(Image.open(io.BytesIO(content))).to_dict(escapes, false_rejects)
        except (OSError, Image.DecompressionBombError, vision_uq.DataError) as error:
            raise HTTPException(400, "Send the bytes of one photo, such as a JPEG or a PNG.") from error

    @app.post("/inspect")
    async def inspect_photo(request: Request) -> dict[str, Any]:
        return await run_in_threadpool(inspect, await request.body())

    return app

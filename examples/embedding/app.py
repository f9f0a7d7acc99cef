"""A product that shows its customer a dashboard: one page, and a route that makes tokens."""

import os
import time
from pathlib import Path

import jwt
import uvicorn
from fastapi import FastAPI
from fastapi.responses import HTMLResponse, PlainTextResponse

TALLYSTREAM_URL = os.environ.get("TALLYSTREAM_URL", "http://127.0.0.1:8000").rstrip("/")
SECRET = os.environ["TALLYSTREAM_SECRET"]

app = FastAPI()


def signed_in_shop():
    """Your product takes this from the user's session, and never from what the page sends."""
    return "acme"


@app.post("/metrics-token", response_class=PlainTextResponse)
def metrics_token():
    claims = {
        "aud": "tallystream",
        "role": "tenant",
        "tenant": signed_in_shop(),
        "exp": int(time.time()) + 15 * 60,
    }
    return jwt.encode(claims, SECRET, "HS256")


@app.get("/", response_class=HTMLResponse)
def home():
    page = Path(__file__).with_name("index.html").read_text(encoding="utf-8")
    return page.replace("TALLYSTREAM_URL", TALLYSTREAM_URL)


if __name__ == "__main__":
    uvicorn.run(app, port=3000)

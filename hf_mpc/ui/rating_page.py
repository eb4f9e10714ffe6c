"""The rating page's server. The browser gets pairs in the rater's order, and no system's name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, StrictInt

from hf_mpc.errors import MpcError
from hf_mpc.evaluation.systems.sources import Source
from hf_mpc.rating.setup import open_study
from hf_mpc.rating.study import Rating, RatingConflictError, Study, normalize_rater_name
from hf_mpc.schema import check_thread
from hf_mpc.server.hosting import create_listener
from hf_mpc.ui.app import build_error, create_page_app, serve_page

_STATIC_FILES = ["rating.html", "rating.js", "rating.css", "common.js", "thread.js", "style.css"]


class ItemRequest(BaseModel):
    """Asks for the item at `index`, or without one for the rater's first unrated item."""

    model_config = ConfigDict(extra="forbid")

    study: str
    rater: str
    index: StrictInt | None = None


class SaveRequest(ItemRequest):
    """Saves `rating`. `replaces` is as in `Study.save`."""

    index: StrictInt
    rating: Rating
    replaces: Rating | Literal["any"] | None


def rate(
    out: str | Path,
    models: Sequence[Source] = (),
    data: str | Path | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 7861,
    **settings: Any,
) -> None:
    """Create or resume the study in the directory `out`, and serve its page until interrupted.

    Args:
        out: The study's directory.
        models: Two systems, of any type that `evaluate` takes. Omit them to resume.
        data: A prepared directory, a Hub dataset id or a table.
        host, port: Where to listen.
        settings: `limit`, `split`, `device`, `api_key_env`, `concurrency` and decoding options.
    """
    with create_listener(host, port) as listener:
        serve_page(create_rating_app(open_study(out, models, data, **settings)), listener)


def create_rating_app(study: Study) -> FastAPI:
    """Return the application that serves the page of `study`. It keeps no state but the files."""
    app = create_page_app("hf-mpc rating", _STATIC_FILES)

    def get_rater(request: ItemRequest) -> str:
        if request.study != study.id:
            raise MpcError("the server now runs another study; reload the page")
        return normalize_rater_name(request.rater)

    @app.get("/page/study")
    def get_study() -> Any:
        return {"id": study.id}

    @app.post("/page/item")
    def get_item(request: ItemRequest) -> Any:
        rater = get_rater(request)
        index = study.find_next_item(rater) if request.index is None else request.index
        return _describe_item(study, rater, index)

    @app.post("/page/rating")
    def save_rating(request: SaveRequest) -> Any:
        rater = get_rater(request)
        try:
            study.save(rater, request.index, request.rating, request.replaces)
        except RatingConflictError as error:
            return build_error(str(error), 409)
        return _describe_item(study, rater, study.find_next_item(rater, request.index))

    return app


def _describe_item(study: Study, rater: str, index: int | None) -> dict[str, Any]:
    """Return the progress of `rater` and the item at `index`, which is None when all are rated."""
    ratings = study.read_ratings(rater)
    progress = {"rater": rater, "saved_count": len(ratings), "item_count": len(study.items)}
    if index is None:
        return {**progress, "item": None}
    replies, item = study.get_replies(rater, index), study.items[index]
    # Acts are left out: they are corpus jargon, and the question is about the text.
    messages = [{**message, "act": None} for message in check_thread(item.messages)]
    content = {"messages": messages, "speaker": item.speaker, "to": item.to, "replies": replies}
    return {**progress, "item": {"index": index, **content, "rating": ratings.get(index)}}

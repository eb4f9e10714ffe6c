"""The demo's documented HTTP API, under /api."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field, StrictInt

from hf_mpc.generation.options import Decoding
from hf_mpc.prompts.spec import PromptSpec
from hf_mpc.schema import check_thread
from hf_mpc.server.service import ModelService, get_service

MAX_REPLY_COUNT = 8
MAX_MESSAGE_COUNT = 1000


class PlanRequest(BaseModel):
    """A thread, and the header fields of the next message that are not left to the model."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    messages: list[dict[str, Any]] = Field(max_length=MAX_MESSAGE_COUNT)
    model: str | None = None
    speaker: str | None = None
    to: StrictInt | None = None
    role: str | None = None

    def get_options(self) -> dict[str, Any]:
        """Return the keyword arguments of `plan` or `reply` that the request sets."""
        return {name: getattr(self, name) for name in self.model_fields_set - {"messages", "model"}}


class ReplyRequest(PlanRequest):
    """Adds the options of `reply`. Those that multiply the work are bounded or omitted."""

    act: str | None = None
    n: int = Field(1, ge=1, le=MAX_REPLY_COUNT)
    turns: int = Field(1, ge=1, le=MAX_REPLY_COUNT)
    method: str = Decoding.method
    temperature: float = Decoding.temperature
    top_k: int = Decoding.top_k
    beams: int = Field(Decoding.beams, le=MAX_REPLY_COUNT)
    seed: int | None = Decoding.seed


def list_reply_acts(spec: PromptSpec) -> list[str]:
    """Return the acts that can be forced on a reply of the model with `spec`."""
    return list(spec.acts) if spec.plans_acts else []


def create_api_router(services: dict[str, ModelService]) -> APIRouter:
    """Return the routes under /api for the models `services`."""
    router = APIRouter(prefix="/api")

    @router.get("/models")
    async def list_models() -> Any:
        """List the models, the default first, each with the acts that a reply can be given."""
        return [{"name": name, "acts": list_reply_acts(s.spec)} for name, s in services.items()]

    @router.post("/plan")
    async def plan_turn(body: PlanRequest) -> Any:
        """Predict who writes next, to whom and with which act, and annotate the thread."""
        service = get_service(services, body.model)
        return await service.plan(check_thread(body.messages), **body.get_options())

    @router.post("/reply")
    async def generate_replies(body: ReplyRequest) -> Any:
        """Generate new messages."""
        service = get_service(services, body.model)
        return await service.reply(check_thread(body.messages), **body.get_options())

    return router

"""The fleet in figures, for the overview page, and whether Redis answers."""

from collections import Counter
from typing import Any

from fastapi.responses import PlainTextResponse, Response

from taskagents import AsyncClient, State, TaskAgentsError
from taskagents._models import UNFINISHED
from taskagents._store import replies
from taskagents._web.api import Connected, new_router
from taskagents._web.guard import refusal

ENDINGS = [state for state in State if state not in UNFINISHED]
router = new_router()


def _counts(fields: Any) -> Counter[str]:
    return Counter({name: int(count) for name, count in replies.hash_fields(fields).items()})


async def read_figures(client: AsyncClient, minutes: int) -> dict[str, Any]:
    reply: dict[str, Any] = await client._session.ask("overview", states=list(State), minutes=minutes)
    queues = dict(reply["queues"])
    return {**reply, "totals": _counts(reply["totals"]), "queues": [queues[name] for name in sorted(queues)]}


def _period(counts: Counter[str], buckets: list[int]) -> dict[str, Any]:
    period: dict[str, Any] = {"ended": {state: counts[f"ended:{state}"] for state in ENDINGS}}
    for name in ("start", "kill"):
        number = sum(counts[f"{name}:{bound}"] for bound in [*buckets, "inf"])
        period[f"{name}_ms"] = counts[f"{name}:sum"] / number if number else None
    tokens = {name: counts[name] for name in ("input_tokens", "output_tokens")}
    return {**period, **tokens, "cost_usd": counts["cost_micro_usd"] / 1e6}


@router.get("/api/overview", include_in_schema=False)
async def overview(client: Connected) -> dict[str, Any]:
    figures = await read_figures(client, 60)
    minutes = {each["at"]: _counts(each["counts"]) for each in figures["minutes"]}
    buckets = figures["buckets"]
    return {
        "states": figures["states"],
        "queues": figures["queues"],
        "total": _period(figures["totals"], buckets),
        "hour": _period(sum(minutes.values(), Counter()), buckets),
        "minutes": [{"at": at, **_period(counts, buckets)} for at, counts in minutes.items()],
    }


@router.get("/healthz", response_class=PlainTextResponse, openapi_extra={"security": [{}]})
async def healthz(client: Connected) -> Response:
    try:
        await client._session.ask("overview", until=0)
    except TaskAgentsError:  # without the cause, since this needs no token
        return refusal(503, "StoreUnavailable", "Redis does not answer")
    return PlainTextResponse("ok")

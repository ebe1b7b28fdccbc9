"""The fleet in figures: for the overview page, for Prometheus, and for a health check."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from fastapi.responses import PlainTextResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from taskagents import AsyncClient, State, TaskAgentsError, Worker
from taskagents._models import UNFINISHED
from taskagents._store import replies
from taskagents._web.api import Connected, new_router
from taskagents._web.guard import refusal

MAX_QUEUE_LABELS = 50
ENDINGS = [state for state in State if state not in UNFINISHED]
router = new_router()


def _counts(fields: Any) -> Counter[str]:
    return Counter({name: int(count) for name, count in replies.hash_fields(fields).items()})


async def _figures(client: AsyncClient, minutes: int) -> dict[str, Any]:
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
    figures = await _figures(client, 60)
    minutes, buckets = (
        {each["at"]: _counts(each["counts"]) for each in figures["minutes"]},
        figures["buckets"],
    )
    return {
        "states": figures["states"],
        "queues": figures["queues"],
        "total": _period(figures["totals"], buckets),
        "hour": _period(sum(minutes.values(), Counter()), buckets),
        "minutes": [{"at": at, **_period(counts, buckets)} for at, counts in minutes.items()],
    }


@dataclass
class _Collector:
    figures: dict[str, Any]
    workers: list[Worker]

    def collect(self) -> Iterator[Metric]:
        figures, totals = self.figures, self.figures["totals"]
        queues = figures["queues"][:MAX_QUEUE_LABELS]
        states = {
            state: sum(each.state == state for each in self.workers)
            for state in ("up", "draining", "unreachable")
        }

        def by_queue(field: str, default: int | None = 0) -> dict[str, float]:
            return {
                each["name"]: each.get(field, default)
                for each in queues
                if each.get(field, default) is not None
            }

        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        ended = {str(state): totals[f"ended:{state}"] for state in ENDINGS}
        tokens = {kind: totals[f"{kind}_tokens"] for kind in ("input", "output")}
        labelled: list[tuple[Any, str, str, str, dict[str, Any]]] = [
            (
                gauge,
                "subagents",
                "Stored subagents, by their current run's state.",
                "state",
                figures["states"],
            ),
            (counter, "runs_ended", "Runs that have ended.", "state", ended),
            (counter, "tokens", "Tokens of the runs that have ended.", "kind", tokens),
            (gauge, "workers", "Workers.", "state", states),
            (gauge, "queue_depth", "Runs that wait for a slot.", "queue", by_queue("depth")),
            (gauge, "queue_running", "Runs that have a slot.", "queue", by_queue("running")),
            (gauge, "queue_limit", "The cap on running runs.", "queue", by_queue("limit", None)),
            (
                gauge,
                "queue_oldest_wait_seconds",
                "How long the next run has waited.",
                "queue",
                by_queue("oldest_wait"),
            ),
        ]
        for kind, name, help, label, values in labelled:
            family = kind(f"taskagents_{name}", help, labels=[label])
            for key, value in values.items():
                family.add_metric([key], value)
            yield family
        yield counter(
            "taskagents_cost_usd", "Cost of the runs that have ended.", totals["cost_micro_usd"] / 1e6
        )
        yield gauge(
            "taskagents_slots",
            "Slots on workers that are up.",
            sum(w.slots for w in self.workers if w.state == "up"),
        )
        yield gauge("taskagents_output_bytes", "Output held in Redis.", figures["output"])
        bounds: list[Any] = [*figures["buckets"], "inf"]
        for name, help in {
            "start": "From queued to running.",
            "kill": "From a kill to the proof of death.",
        }.items():
            running = accumulate(totals[f"{name}:{bound}"] for bound in bounds)
            buckets = [
                ("+Inf" if bound == "inf" else str(bound / 1000), n)
                for bound, n in zip(bounds, running, strict=True)
            ]
            yield HistogramMetricFamily(
                f"taskagents_{name}_seconds", help, buckets, totals[f"{name}:sum"] / 1000
            )


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(client: Connected) -> Response:
    collector = _Collector(await _figures(client, 0), await client.workers())
    return Response(generate_latest(collector), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/healthz", response_class=PlainTextResponse, openapi_extra={"security": [{}]})
async def healthz(client: Connected) -> Response:
    try:
        await client._session.ask("overview", until=0)
    except TaskAgentsError:  # without the cause, since this needs no token
        return refusal(503, "StoreUnavailable", "Redis does not answer")
    return PlainTextResponse("ok")

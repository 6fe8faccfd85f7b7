"""The routes that need no token."""

from typing import Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel

from outgate._web.admin.context import Service
from outgate._web.admin.errors import may_fail
from outgate_addons.ports import Unavailable

router = APIRouter(tags=["probes"])


class Status(BaseModel):
    status: Literal["ok"] = "ok"


class _MetricsText(Response):
    media_type = "text/plain; version=0.0.4; charset=utf-8"


class _Pem(Response):
    media_type = "application/x-pem-file"


@router.get("/healthz")
async def health() -> Status:
    """The process is running."""
    return Status()


@router.get("/readyz", responses=may_fail(503))
async def readiness(admin: Service) -> Status:
    """The store and the audit log take writes, and Outgate is not shutting down."""
    if admin.draining():
        raise Unavailable("Outgate is shutting down")
    if not admin.events.healthy():
        raise Unavailable("the audit log cannot be written")
    await admin.store.ping()
    return Status()


@router.get("/metrics", response_class=_MetricsText)
async def metrics(admin: Service) -> Response:
    """Metrics for Prometheus."""
    return _MetricsText(admin.metrics.render())


@router.get("/ca.pem", response_class=_Pem)
async def certificate(admin: Service) -> Response:
    """The certificate that clients must trust."""
    return _Pem(admin.ca_pem)

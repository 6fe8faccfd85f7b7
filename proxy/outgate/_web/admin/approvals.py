"""Reading and answering what waits for a person."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from outgate._tasks.approvals import AlreadyAnswered, NoFlow, NoSuchApproval
from outgate._tasks.approvals.outcomes import outcome_of
from outgate._web.admin.context import Caller, Service, allow, read_json
from outgate._web.admin.errors import may_fail
from outgate_policies.checks.risks import Risk
from outgate_policies.gate.questions import Kind
from outgate_policies.model.scope import ScopeError

router = APIRouter(tags=["approvals"], responses=may_fail(401, 403, 429, 503))


class Quote(BaseModel):
    label: str = Field(description="Outgate's own words.")
    text: str = Field(description="From the request: show it as text, set apart.")


class PendingApproval(BaseModel):
    id: str
    task: str
    kind: Kind
    risk: Risk
    origin: str
    summary: str = Field(description="Text from the request stands in “quotation marks”.")
    quotes: list[Quote]
    flows: list[dict[str, Any]] = Field(description="What an answer with `flow` adds to the task.")
    created_at: datetime
    expires_at: datetime
    waiting: bool = Field(description="False if the agent has hung up. An approval then waits for its retry.")


class ApprovalList(BaseModel):
    approvals: list[PendingApproval]


class Answer(BaseModel):
    decision: Literal["approve", "deny"]
    flow: bool = Field(False, description="Also permit the approval's `flows` for the rest of the task.")


class Answered(BaseModel):
    decision: Literal["approve", "deny"]
    id: str
    notice: str | None = Field(
        None, description="Given if an approval sends nothing, as the agent has hung up."
    )


@router.get("/v1/approvals", dependencies=[allow("approver")])
async def list_approvals(admin: Service) -> ApprovalList:
    """The pending ones, oldest first."""
    return ApprovalList(
        approvals=[
            PendingApproval(
                id=approval.id,
                task=approval.task,
                kind=approval.kind,
                risk=approval.risk,
                origin=approval.origin,
                summary=approval.summary,
                quotes=[Quote(label=label, text=text) for label, text in approval.quotes],
                flows=approval.flows,
                created_at=datetime.fromtimestamp(approval.created_at, UTC),
                expires_at=datetime.fromtimestamp(approval.deadline, UTC),
                waiting=case.waiting,
            )
            for case in await admin.approvals.pending()
            for approval in [case.approval]
        ]
    )


@router.post(
    "/v1/approvals/{id}",
    response_model_exclude_none=True,
    responses=may_fail(404, 408, 409, 413, 422),
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": Answer.model_json_schema()}},
        }
    },
)
async def answer_approval(
    id: str, request: Request, caller: Annotated[Caller, allow("approver")]
) -> Answered:
    """Approving releases the held request once, or adds the one origin to the task."""
    body = await read_json(request)
    decision = body.get("decision") if isinstance(body, dict) else None
    if decision not in ("approve", "deny"):
        raise ScopeError("decision", 'expected "approve" or "deny"')
    if not isinstance(flow := body.get("flow", False), bool):
        raise ScopeError("flow", "expected true or false")
    try:
        case = await caller.admin.approvals.answer(
            id, approve=decision == "approve", actor=str(caller.role), flow=flow
        )
    except NoFlow:
        raise ScopeError("flow", 'it goes only with "approve", for an approval that lists `flows`') from None
    except NoSuchApproval:
        why = "it may have timed out, or its task may be paused, frozen or ended"
        raise HTTPException(404, f"no pending approval has this id: {why}") from None
    except AlreadyAnswered:
        raise HTTPException(409, "this approval has been answered already") from None
    is_unused = decision == "approve" and not case.waiting
    return Answered(id=id, decision=decision, notice=outcome_of(case).meaning if is_unused else None)

"""Questions that wait for a person, kept in the store so that any replica can take the answer."""

from outgate._tasks.approvals.answers import AlreadyAnswered, Case, NoFlow, NoSuchApproval
from outgate._tasks.approvals.desk import ApprovalDesk
from outgate._tasks.approvals.records import Approval

__all__ = ["AlreadyAnswered", "Approval", "ApprovalDesk", "Case", "NoFlow", "NoSuchApproval"]

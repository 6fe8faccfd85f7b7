"""The kit's side of /v1/actions. It holds the task's login and nothing more."""

import base64
from typing import Any

import httpx

from outgate._client import Task
from outgate.browser._errors import BrowserError, Refused
from outgate_policies.gate.bounds import Bounds

_SECONDS = 60


class Gate:
    bounds: Bounds

    def __init__(self, task: Task) -> None:
        self.waiting = 0
        """How many descriptions are waiting for a person."""
        login = base64.b64encode(f"{task.id}:{task.token}".encode()).decode()
        self._http = httpx.AsyncClient(
            base_url=task.playwright_proxy["server"],
            headers={"Proxy-Authorization": f"Basic {login}"},
            timeout=_SECONDS,
            trust_env=False,
        )

    async def close(self) -> None:
        await self._http.aclose()

    @property
    def patience(self) -> float:
        """Seconds for something that may wait for a person twice: to widen the scope, and then to act."""
        return 2 * self.bounds.approval_seconds + _SECONDS

    async def refresh(self) -> None:
        self.bounds = Bounds.model_validate_json((await self._call("GET", "/v1/scope")).content)

    async def clear(self, description: dict[str, Any]) -> dict[str, Any]:
        """The answer, once any person has given theirs. Raises Refused for a denial."""
        answer: dict[str, Any] = (await self._call("POST", "/v1/actions", json=description)).json()
        asked = answer["approval"] is not None
        if asked:
            again = description | {"wait": True}
            self.waiting += 1
            try:
                answer = (await self._call("POST", "/v1/actions", json=again, timeout=self.patience)).json()
            finally:
                self.waiting -= 1
            if answer["answer"] != "deny":
                await self.refresh()
        if answer["answer"] == "deny":
            raise Refused(answer["message"], answer["reason"], answer["event"])
        return answer | {"asked": asked}

    async def _call(self, method: str, path: str, **request: Any) -> httpx.Response:
        try:
            response = await self._http.request(method, path, **request)
        except UnicodeEncodeError:
            raise BrowserError("The text is not valid Unicode: it holds half a surrogate pair.") from None
        except httpx.RequestError as error:
            raise BrowserError(
                f"No answer from the proxy at {self._http.base_url} ({type(error).__name__})."
            ) from None
        if "outgate-reason" in response.headers:
            refusal = response.json()
            raise Refused(refusal["message"], refusal["reason"], refusal["event"])
        if response.status_code != 200:
            raise BrowserError(f"{self._http.base_url} is not Outgate's proxy port. Check --advertise-url.")
        return response

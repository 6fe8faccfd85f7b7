"""`outgate browser` itself: it prints the URL, and waits for the end."""

import json

from outgate._tasks.task import LiveTask
from outgate._tools.cdp.restore import set_cookies, set_local_storage
from outgate._tools.cdp.session import Options, Session, setting_up
from outgate._tools.cdp.storage_state import Cookie
from outgate._tools.run.own_proxy import say


def serve_browser(options: Options, *, as_json: bool) -> int:
    """The exit status. Raises UsageError before the URL is printed."""

    async def attend(session: Session) -> None:
        if state := session.storage_state:
            await _watch_cookies(state.cookies, session.task)
            async with setting_up():
                await set_cookies(state.cookies, session.control, default_context=True)
                await set_local_storage(state.origins, session.control)
        if not as_json:
            say(*(f"type {text} for {name}" for name, text in session.task.placeholders.items()))
        print(json.dumps(_described(session)) if as_json else session.cdp_url, flush=True)
        await session.ended()

    return Session(options).run(attend)


async def _watch_cookies(cookies: list[Cookie], task: LiveTask) -> None:
    """A client can read them, though they never passed the proxy.

    Only HttpOnly ones: a page's scripts send the others to places that the file does not name.
    """
    for cookie in cookies:
        if cookie.httpOnly and cookie.site and (entry := task.watch.read_cookie(cookie.site, cookie.pair)):
            await task.record(entry)


def _described(session: Session) -> dict[str, object]:
    task = session.task
    return {
        "cdp_url": session.cdp_url,
        "task": task.id,
        "expires_at": session.expires_at and session.expires_at.isoformat(),
        "placeholders": dict(task.placeholders),
        "admin_url": session.service.admin_url,
        "state_dir": str(session.service.state.path),
    }

"""`outgate browser` itself: it prints the URL, and waits for the end."""

import json

from outgate._tools.cdp.restore import set_cookies, set_local_storage
from outgate._tools.cdp.session import Options, Session
from outgate._tools.run.own_proxy import say


def serve_browser(options: Options, *, as_json: bool) -> int:
    """The exit status. Raises UsageError before the URL is printed."""

    async def attend(session: Session) -> None:
        if state := session.storage_state:
            async with session.setting_up():
                await set_cookies(state.cookies, session.control, default_context=True)
                await set_local_storage(state.with_local_storage, session.control)
        session.go_online()
        if not as_json:
            say(*(f"type {text} for {name}" for name, text in session.task.placeholders.items()))
        print(json.dumps(_described(session)) if as_json else session.cdp_url, flush=True)
        await session.ended()

    return Session(options).run(attend)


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

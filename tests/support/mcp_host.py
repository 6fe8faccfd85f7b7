"""An MCP host for plain tests: the SDK's own client, on a loop in another thread."""

from contextlib import ExitStack
from datetime import timedelta

from anyio.from_thread import start_blocking_portal
from mcp import ClientSession, StdioServerParameters, stdio_client

from tests.support.lifetime import defer


class Host:
    def __init__(self, command, log, *, env, cwd):
        self._log, self._stack = log, ExitStack()
        defer(self.close)
        enter = self._stack.enter_context
        self._portal = portal = enter(start_blocking_portal())
        program, *arguments = map(str, command)
        server = StdioServerParameters(command=program, args=arguments, env=env, cwd=cwd)
        streams = enter(portal.wrap_async_context_manager(stdio_client(server, enter(log.open("w")))))
        session = ClientSession(*streams, read_timeout_seconds=timedelta(seconds=200))
        self._session = enter(portal.wrap_async_context_manager(session))
        try:
            self.instructions = portal.call(self._session.initialize).instructions
        except Exception:
            raise AssertionError(self.stderr) from None

    @property
    def stderr(self):
        return self._log.read_text()

    def tools(self):
        return self._portal.call(self._session.list_tools).tools

    def call(self, tool, /, **arguments):
        return self._portal.call(self._session.call_tool, tool, arguments)

    def use(self, tool, /, **arguments):
        """The text of a call that must succeed."""
        result = self.call(tool, **arguments)
        assert not result.isError, result.content
        return result.content[0].text

    def error(self, tool, /, **arguments):
        """The text of a call that must fail."""
        result = self.call(tool, **arguments)
        assert result.isError, result.content
        return result.content[0].text

    def close(self):
        self._stack.close()

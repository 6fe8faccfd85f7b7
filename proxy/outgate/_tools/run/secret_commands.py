"""Runs the policy's `value_command`s once, before the agent starts.

They run outside the confinement, so a later run could execute something that the agent has written since.
"""

import asyncio
from dataclasses import replace

from outgate._base.errors import UsageError
from outgate_addons.checks.commands import CommandFailed, read_value
from outgate_policies.policy import Policy


def with_values_read(policy: Policy) -> Policy:
    credentials = dict(policy.credentials)
    for name, credential in policy.credentials.items():
        if credential.command:
            try:
                value = asyncio.run(read_value(credential))
            except CommandFailed as failure:
                raise UsageError(f"credentials.{name}: {failure}") from None
            credentials[name] = replace(credential, value=value, command=None)
    return replace(policy, credentials=credentials)

"""Pure decisions, shared by the live proxy, `check` and `replay`. Private to Outgate."""

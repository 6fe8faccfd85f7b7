"""Origins, messages, rules, scopes and verdicts: the words that the rest of the package uses."""

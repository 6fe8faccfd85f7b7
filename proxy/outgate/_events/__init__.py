"""Where decisions go: the audit log, standard output, metrics and webhooks."""

"""From one run of a workflow to the profile that it needs."""

"""Tells webhooks and Slack of runs that wait, fail or find drift."""

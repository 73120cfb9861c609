"""Guarding Claude Code. Each of its events starts a process, so all that is known of a session is stored."""

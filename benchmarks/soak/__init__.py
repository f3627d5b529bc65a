"""Proof under load and faults, with real processes on loopback. See docs/reliability.md."""

"""Exporters. Each reads the plan and decides nothing."""

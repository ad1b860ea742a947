"""Curriculum distillation across views, and the tasks that it trains."""

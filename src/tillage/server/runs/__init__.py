"""The run pipeline: queue, plan, guards, approval, apply."""

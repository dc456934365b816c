"""The record of every change, approval, state read and refusal."""

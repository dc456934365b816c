"""Tillage: Terraform and OpenTofu as a service a team can trust."""

"""Environments, and samplers that run policies in them."""

"""Seeded random clusters and pods, one family for each part of the scheduler."""

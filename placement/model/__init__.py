"""Typed values: claims, guests, moves, workloads, and the state of the clusters. No SQL."""

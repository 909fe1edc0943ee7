"""Capacity for a project from a start to an end, on nodes that the operator has set aside.

A booking writes nothing to the ledger, which knows no time. `booking` makes the promises,
`consume` keeps claims within them, and `reconcile` is the leader's part.
"""

"""Rebalancing: a short list of moves that mends what is wrong, and then evens out the load.

`layout` is the cluster between two moves, `options` ranks and checks moves, `planner` decides what
each is for, and `turns` says which of them can be held now.
"""

"""What goes on over time: the queue, expiry, preemption, reservations and drains.

`admission` is the way in for requests, and `tasks` for the leader.
"""

"""Creating and destroying guests, expiry, preemption, reservations and drains."""

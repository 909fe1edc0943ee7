"""What happens to a claim over time: queueing, building, expiry, preemption and destruction.

`admission` is the way in for requests, and `duties` for the leader. All work on Proxmox is a job.
"""

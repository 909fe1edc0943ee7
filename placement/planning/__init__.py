"""Planners: each takes a `ClusterState` and returns a value. No SQL, clock, lock or Proxmox."""

"""Makes the ledger agree with what a survey of Proxmox saw.

`syncer` times the rounds and `round` runs one. Nodes and storages go through `desired_providers`
and `providers`. Each guest goes through `observation` (what it is and takes), `verdicts` or `links`
(whose usage it is) and `guests` (the writes).
"""

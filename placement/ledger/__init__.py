"""The ledger: providers, inventories, traits, aggregates, consumers and allocations.

The ledger stores timestamps and opaque owners, but acts on no clock and knows no Proxmox.
"""

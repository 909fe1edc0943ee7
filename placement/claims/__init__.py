"""Named claims: one transaction that chooses and holds node, storage, VMID and IP.

`service` is the way in. A claim is a row, and a consumer in the ledger with the same UUID.
"""

"""Makes the books agree with what `placement.proxmox` saw."""

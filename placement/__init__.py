"""A scheduler for Proxmox VE. Only `placement.client` and `placement.wsgi` are public."""

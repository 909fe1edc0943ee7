"""Work on Proxmox: the engine, builds and migrations. `engine` says how to add a kind."""

guests:
  vars:
    cores: 2
    memory_mb: 2048
    disk_gb: 10
    ip_pool: prod
    vm_template: debian-13
  hosts:
    app-[01:18]:
    db-[1:2]:
      memory_mb: 16G
      claim_options:
        required: [CUSTOM_POOL_GOLD]
        group: {name: db, policy: anti-affinity}

terraform {
  required_version = ">= 1.3"
  required_providers {
    restapi = { source = "mastercard/restapi", version = "~> 3.0" }
  }
}

locals {
  requests = {
    for name, guest in var.guests : name => {
      name = name
      # A lapsed claim reads `held = false`. That is a diff, so the next apply takes it again.
      held      = true
      resources = { VCPU = guest.cores, MEMORY_MB = guest.memory_mb, DISK_GB = guest.disk_gb }
      required  = guest.required
      cluster   = guest.cluster
      nodes     = guest.nodes
      storage   = guest.storage
      group     = guest.group
      strategy  = guest.strategy
      hold      = var.hold

      # A guest is adopted as it is, with the disks and the address that it has.
      adopt    = try(var.adopt[name].vmid, null)
      template = can(var.adopt[name].vmid) ? null : guest.template
      ip_pool  = can(var.adopt[name].vmid) ? null : guest.ip_pool
    }
  }
}

resource "restapi_object" "claim" {
  for_each = local.requests

  path              = "/claims"
  create_path       = "/claims/{id}"
  create_method     = "PUT"
  id_attribute      = "name"
  ignore_changes_to = ["placement", "status"]
  data              = jsonencode({ for key, value in each.value : key => value if value != null })
}

# Runs against `pve-placement demo` as it is. with-bpg/ has real VMs in place of the stand-ins.

terraform {
  required_providers {
    restapi = { source = "mastercard/restapi", version = "~> 3.0" }
  }
}

variable "placement_url" {
  type    = string
  default = "http://127.0.0.1:8778"
}

variable "placement_token" {
  type      = string
  sensitive = true
}

variable "guests" {
  type = any
  default = {
    app-1 = { cores = 2, memory_mb = 4096, disk_gb = 20, ip_pool = "prod" }
    app-2 = { cores = 2, memory_mb = 4096, disk_gb = 20, ip_pool = "prod" }
    db-1  = { cores = 4, memory_mb = 16384, disk_gb = 100, required = ["CUSTOM_POOL_GOLD"] }
  }
}

variable "hold" {
  type    = string
  default = null
}

variable "adopt" {
  type    = any
  default = {}
}

provider "restapi" {
  uri                  = var.placement_url
  bearer_token         = var.placement_token
  write_returns_object = true
}

module "claims" {
  source = "./claims"
  guests = var.guests
  hold   = var.hold
  adopt  = var.adopt
}

# Stands in for a VM: a new size or address updates it, and a new node or VMID would replace it.
resource "terraform_data" "vm" {
  for_each = var.guests

  input = {
    cores     = each.value.cores
    memory_mb = each.value.memory_mb
    ip_cidr   = module.claims.placements[each.key].ip_cidr
  }
  triggers_replace = {
    vmid    = module.claims.placements[each.key].vmid
    node    = module.claims.placements[each.key].node
    storage = module.claims.placements[each.key].storage
  }

  lifecycle {
    # These follow the guest when it migrates. They count only when a VM is built.
    ignore_changes = [triggers_replace["node"], triggers_replace["storage"]]
  }
}

output "placements" {
  value = module.claims.placements
}

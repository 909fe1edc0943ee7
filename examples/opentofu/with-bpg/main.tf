# Untested: nothing runs this file, since the bpg provider needs a real cluster.

terraform {
  required_providers {
    restapi = { source = "mastercard/restapi", version = "~> 3.0" }
    proxmox = { source = "bpg/proxmox" }
  }
}

variable "placement_url" {
  type = string
}

variable "placement_token" {
  type      = string
  sensitive = true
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

# Reads PROXMOX_VE_ENDPOINT and PROXMOX_VE_API_TOKEN.
provider "proxmox" {}

locals {
  guests = {
    for name in ["app-1", "app-2", "app-3"] : name => {
      cores     = 2
      memory_mb = 4096
      disk_gb   = 20
      template  = "debian-13"
      ip_pool   = "prod"
      group     = { name = "app", policy = "anti-affinity" }
    }
  }
  at = module.claims.placements
}

module "claims" {
  source = "../claims"
  guests = local.guests
  adopt  = var.adopt
}

resource "proxmox_virtual_environment_vm" "guest" {
  for_each = local.guests

  name      = each.key
  node_name = local.at[each.key].node
  vm_id     = local.at[each.key].vmid

  clone {
    vm_id        = local.at[each.key].template_vmid
    node_name    = local.at[each.key].template_node
    datastore_id = local.at[each.key].storage
  }

  cpu {
    cores = each.value.cores
  }

  memory {
    dedicated = each.value.memory_mb
  }

  disk {
    interface    = "scsi0"
    datastore_id = local.at[each.key].storage
    size         = each.value.disk_gb
  }

  initialization {
    datastore_id = local.at[each.key].storage
    ip_config {
      ipv4 {
        address = local.at[each.key].ip_cidr
        gateway = local.at[each.key].gateway
      }
    }
  }

  lifecycle {
    # A guest that has migrated stays where it is, and its claim follows it.
    ignore_changes = [node_name, vm_id, clone]
  }
}

output "placements" {
  value = module.claims.placements
}

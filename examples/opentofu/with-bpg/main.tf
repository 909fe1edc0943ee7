# Written from the bpg provider's docs. No test runs it.

terraform {
  required_providers {
    restapi = { source = "mastercard/restapi", version = "~> 3.0" }
    proxmox = { source = "bpg/proxmox", version = "~> 0.96.0" }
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

variable "template_settings" {
  description = "As `qm config` shows them for the template. The provider would reset them to its own defaults."
  type = object({
    cpu_type  = string
    numa      = optional(bool, false)
    discard   = optional(string, "ignore")
    cache     = optional(string, "none")
    aio       = optional(string, "io_uring")
    iothread  = optional(bool, false)
    ssd       = optional(bool, false)
    backup    = optional(bool, true)
    replicate = optional(bool, true)
    balloon   = optional(bool, true)
  })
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

  # By default, a destroy also deletes every volume with this VMID that the VM does not use.
  delete_unreferenced_disks_on_destroy = false

  clone {
    vm_id        = local.at[each.key].template_vmid
    node_name    = local.at[each.key].template_node
    datastore_id = local.at[each.key].storage
  }

  cpu {
    cores   = each.value.cores
    sockets = 1
    type    = var.template_settings.cpu_type
    numa    = var.template_settings.numa
  }

  memory {
    dedicated = each.value.memory_mb
    floating  = var.template_settings.balloon ? each.value.memory_mb : 0
  }

  disk {
    interface    = "scsi0"
    datastore_id = local.at[each.key].storage
    size         = each.value.disk_gb
    discard      = var.template_settings.discard
    cache        = var.template_settings.cache
    aio          = var.template_settings.aio
    iothread     = var.template_settings.iothread
    ssd          = var.template_settings.ssd
    backup       = var.template_settings.backup
    replicate    = var.template_settings.replicate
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
    ignore_changes = [node_name, vm_id, clone, disk[0].datastore_id, initialization[0].datastore_id]
  }
}

output "placements" {
  value = module.claims.placements
}

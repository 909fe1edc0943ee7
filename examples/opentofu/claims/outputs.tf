locals {
  # `api_response` is the claim as last read, but is unknown in any plan that updates the claim.
  # So only what can change comes from it, and a resize leaves the VMID and the address known.
  first  = { for name, claim in restapi_object.claim : name => jsondecode(claim.create_response).placement }
  latest = { for name, claim in restapi_object.claim : name => jsondecode(claim.api_response).placement }

  changing = {
    for name, request in local.requests : name => concat(
      ["node", "provider_uuid", "storage", "disks", "numa_cell", "numa0"],
      request.template == null ? [] : ["template_vmid", "template_node"],
      # A claim can gain an address, but never changes the one that it has.
      request.ip_pool != null && local.first[name].ip == null ? ["ip", "ip_cidr", "gateway", "bridge", "vlan"] : [],
    )
  }
}

output "placements" {
  description = "By name, each claim's `placement`: node, vmid, storage, ip_cidr, gateway and so on."
  value = {
    for name, first in local.first : name => merge(
      first,
      try(var.adopt[name], {}),
      { for key in local.changing[name] : key => local.latest[name][key] },
    )
  }
}

output "placements" {
  description = "By name, each claim's first `placement`: node, vmid, storage, ip_cidr, gateway and so on."
  # Not `api_data`: it turns unknown on every update, so a resize would replace the VM.
  value = {
    for name, claim in restapi_object.claim :
    name => merge(jsondecode(claim.create_response).placement, try(var.adopt[name], {}))
  }
}

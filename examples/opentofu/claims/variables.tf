variable "guests" {
  description = "What each guest needs, by its name. The optional keys are a claim's own."
  type = map(object({
    cores     = number
    memory_mb = number
    disk_gb   = number
    required  = optional(list(string))
    cluster   = optional(string)
    nodes     = optional(list(string))
    storage   = optional(string)
    template  = optional(string)
    group     = optional(object({ name = string, policy = string }))
    ip_pool   = optional(string)
    strategy  = optional(string)
  }))

  validation {
    # The provider puts a name into the URL as it is.
    condition     = alltrue([for name in keys(var.guests) : can(regex("^\\w[\\w.-]*$", name))])
    error_message = "A name takes letters, digits and underscores, then also dots and hyphens."
  }
}

variable "hold" {
  description = "How long a claim waits for its guest, as in \"3h\". The service's default is an hour."
  type        = string
  default     = null
}

variable "adopt" {
  description = "Guests that exist, by name: `{ vmid = 105 }`, or an earlier `placements`. Needs an admin's token."
  type        = any
  default     = {}
}

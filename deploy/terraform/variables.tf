variable "rules" {
  description = "The rules, written as in meshd.yaml."
  type        = any # rules differ in shape, which list(any) forbids
  nullable    = false

  validation {
    condition     = can(concat(var.rules, [])) && can([for rule in var.rules : rule.name])
    error_message = "The rules must be a list of objects, each with a name."
  }
}

variable "settings" {
  description = "The other top-level keys of meshd.yaml, such as interfaces, xdp and metrics."
  type        = any
  default     = {}
  nullable    = false

  validation {
    condition     = can(keys(var.settings)) && !can(var.settings.rules)
    error_message = "The settings must be an object; rules go in the rules variable."
  }
}

variable "package" {
  description = "Where the VM gets meshd's .deb or .rpm, and its checksum. Leave it out if the image has meshd."
  type        = object({ url = string, sha256 = string })
  default     = null

  validation {
    condition     = var.package == null || can(regex("^https?://[^?]+\\.(deb|rpm)(\\?.*)?$", var.package.url))
    error_message = "The package's url must be an http or https address of a .deb or .rpm file."
  }

  validation {
    condition     = var.package == null || can(regex("^[0-9a-fA-F]{64}$", var.package.sha256))
    error_message = "The package's sha256 must be 64 hex digits, as in SHA256SUMS."
  }
}

output "user_data" {
  description = "A cloud-init document that installs, configures and starts meshd."
  value       = "#cloud-config\n${yamlencode(local.cloud_config)}"
}

output "config" {
  description = "The text of meshd.yaml alone."
  value       = local.config
}

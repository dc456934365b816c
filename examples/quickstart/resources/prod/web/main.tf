module "web" {
  source   = "../../../modules/service"
  name     = "prod-web"
  replicas = 3
}

output "replicas" {
  value = module.web.replicas
}

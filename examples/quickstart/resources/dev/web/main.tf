module "web" {
  source   = "../../../modules/service"
  name     = "dev-web"
  replicas = 1
}

output "replicas" {
  value = module.web.replicas
}

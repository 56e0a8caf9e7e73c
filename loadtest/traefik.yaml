# Traefik's routing for the proxy scenario. Its file provider fills in the template.
http:
  routers:
    landfall:
      rule: PathPrefix(`/`)
      service: landfall
      middlewares: [reconnect]
  middlewares:
    # Tries another replica only while nothing of the call has been sent, as when a connection is refused.
    reconnect:
      retry:
        attempts: 10
  services:
    landfall:
      loadBalancer:
        # Stands for the readiness probe. It must notice a stopping replica within that one's --drain-delay.
        healthCheck:
          mode: grpc
          interval: 250ms
          timeout: 2s
        servers:
          # {{ range splitList "," (env "REPLICAS") }}
          - url: "h2c://{{ . }}"
          # {{ end }}

apiVersion: v1
kind: ConfigMap
metadata:
  name: resque-bridge
data:
  # Read at start-up. Redis's URL and the tokens come from the Secret `resque-bridge`.
  bridge.toml: |
    http = "0.0.0.0:8080"
    grpc = "0.0.0.0:50051"
    shutdown_grace = "25s"

    [tokens.app]
    token = { env = "APP_TOKEN" }
    queues = ["*"]
    classes = ["*"]

    [tokens.admin]
    token = { env = "ADMIN_TOKEN" }
    queues = []
    classes = []
    admin = true

    [tokens.metrics]
    token = { env = "METRICS_TOKEN" }
    queues = []
    classes = []

    # [routes.thumbnails]
    # target = "http://thumbnails:8000/jobs"
    # secret = { env = "THUMBNAILS_SECRET" }

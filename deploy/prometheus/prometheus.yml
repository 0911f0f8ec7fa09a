# Scrapes every gateway and worker pod of deploy/kubernetes. The alerts expect this job's name.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: resque-bridge
    authorization:
      credentials_file: /etc/prometheus/resque-bridge-token
    dns_sd_configs:
      # Change `default` to your namespace. Under Compose, the names are gateway and worker.
      - names: [resque-bridge-pods.default.svc.cluster.local]
        type: A
        port: 8080

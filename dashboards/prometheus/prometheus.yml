global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files:
  - alerts.yml

scrape_configs:
  # `anabranch monitor`: lag and sizes, also when every member is dead.
  - job_name: anabranch-monitor
    static_configs:
      - targets: ["127.0.0.1:9465"]

  # Every process with a producer or a member: rates, failures, latency and owners.
  - job_name: anabranch
    static_configs:
      - targets: ["127.0.0.1:9464"]

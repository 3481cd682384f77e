scrape_configs:
  - job_name: gatherd
    scrape_interval: 5s
    static_configs:
      - targets: ["gatherd:9464"]

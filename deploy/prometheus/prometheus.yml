global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: facepin
    # Docker's DNS gives an address for each running replica.
    dns_sd_configs:
      - {names: [facepin], type: A, port: 8000, refresh_interval: 5s}

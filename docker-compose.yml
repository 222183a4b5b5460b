# docker compose up: the service on 127.0.0.1:8000, its dashboard on :3000, Prometheus on :9090.
# docs/deployment.md lists the variables, which can also stand in a file named .env.

name: facepin

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  logging:
    driver: json-file
    options: {max-size: 20m, max-file: "5"}

services:
  facepin:
    <<: *confined
    build:
      context: .
      args:
        DETECTOR: ${DETECTOR:-}
        COMMERCIAL_ONLY: ${FACEPIN_COMMERCIAL_ONLY:-false}
    environment:
      # Passed on only if set. A blank value, or the misspelt name, stops the service.
      FACEPIN_API_KEYS:
      FACEPIN_API_KEY:
      FACEPIN_COMMERCIAL_ONLY: ${FACEPIN_COMMERCIAL_ONLY:-false}
      FACEPIN_CORS_ORIGINS: ${FACEPIN_CORS_ORIGINS:-}
      FACEPIN_MODEL: ${FACEPIN_MODEL:-}
      # The replicas publish no port, and the gateway replaces these headers.
      FACEPIN_FORWARDED_ALLOW_IPS: "*"
      # These limits keep the most expensive requests within the container's memory limit.
      FACEPIN_MAX_PIXELS: "52000000"
      FACEPIN_MAX_WORK_BYTES: 700MiB
      FACEPIN_MAX_QUEUE_BYTES: 256MiB
    deploy:
      replicas: ${REPLICAS:-2}
      resources:
        limits: {cpus: "1", memory: 2g}
    # No swap, which would put photos on a disk.
    memswap_limit: 2g
    # This must exceed the service's --drain-delay plus --drain-timeout.
    stop_grace_period: 30s

  gateway:
    <<: *confined
    image: nginxinc/nginx-unprivileged:1.28-alpine
    ports: ["${GATEWAY_ADDRESS:-127.0.0.1}:${GATEWAY_PORT:-8000}:8080"]
    volumes: [./deploy/gateway/nginx.conf:/etc/nginx/nginx.conf:ro]
    depends_on:
      facepin: {condition: service_healthy}
    stop_grace_period: 30s

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    ports: ["${MONITORING_ADDRESS:-127.0.0.1}:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.3.1
    ports: ["${MONITORING_ADDRESS:-127.0.0.1}:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    environment:
      # There is no account, and so no password. Visitors can only look.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/facepin.json
      # Reporting, update checks and downloads are off.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    depends_on: [prometheus]

volumes:
  grafana:
  prometheus:

apiVersion: 1

providers:
  - name: facepin
    type: file
    options:
      path: /etc/grafana/dashboards

apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: facepin
spec:
  # The rules and the dashboard look for job="facepin", whatever the Service is named.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: facepin}
  endpoints:
    - {port: http, path: /metrics, interval: 15s}

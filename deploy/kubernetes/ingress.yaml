apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: facepin
  # For ingress-nginx, which would refuse photos over 1 MB and write others to disk.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: 100m
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-max-temp-file-size: "0"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "120"
spec:
  tls:
    - {hosts: [faces.example.com], secretName: facepin-tls}
  rules:
    - host: faces.example.com
      http:
        # Only what the API keys guard. /metrics stays inside the cluster.
        paths:
          - path: /align
            pathType: Prefix
            backend:
              service: {name: facepin, port: {name: http}}
          - path: /models
            pathType: Prefix
            backend:
              service: {name: facepin, port: {name: http}}

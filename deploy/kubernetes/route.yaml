# Exposes only the paths that need an API key, so /metrics stays inside the cluster.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: facepin
spec:
  # Name your Gateway here, and its listener that terminates TLS.
  parentRefs:
    - {name: gateway, sectionName: https}
  hostnames: [faces.example.com]
  rules:
    - matches:
        - path: {type: PathPrefix, value: /align}
        - path: {type: PathPrefix, value: /models}
      backendRefs:
        - {name: facepin, port: 80}
      # This must exceed the service's --read-timeout. Some gateways allow only 15 s by default.
      timeouts: {request: 120s}
    - matches:
        - path: {type: Exact, value: /align/stream}
      backendRefs:
        - {name: facepin, port: 81}
      timeouts: {request: 0s}  # No timeout, since a stream lasts as long as its video.

apiVersion: v1
kind: Service
metadata:
  name: facepin
spec:
  selector: {app.kubernetes.io/name: facepin}
  ports:
    - {name: http, port: 80, targetPort: http}
    # Some gateways need this appProtocol to pass WebSockets on, and those that lack WebSockets
    # reject a port that has it. So streams have a port of their own, which leads to the same place.
    - {name: stream, port: 81, targetPort: http, appProtocol: kubernetes.io/ws}

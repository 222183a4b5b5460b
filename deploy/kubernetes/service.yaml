apiVersion: v1
kind: Service
metadata:
  name: facepin
spec:
  selector: {app.kubernetes.io/name: facepin}
  ports:
    - {name: http, port: 80, targetPort: http}

apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: facepin
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: facepin}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}

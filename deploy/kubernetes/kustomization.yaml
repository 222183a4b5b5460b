# kubectl apply -k deploy/kubernetes; see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
  - route.yaml  # needs the Gateway API
  - service-monitor.yaml  # needs the Prometheus Operator

labels:
  - pairs: {app.kubernetes.io/name: facepin}
    includeSelectors: true

# Set this to the registry and tag to which you pushed the image.
images:
  - {name: facepin, newName: registry.example.com/facepin, newTag: 0.3.0}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: facepin
spec:
  # The autoscaler sets the number of replicas.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {app.kubernetes.io/name: facepin}
  template:
    spec:
      # This must exceed FACEPIN_DRAIN_DELAY plus FACEPIN_DRAIN_TIMEOUT.
      terminationGracePeriodSeconds: 40
      # With service links, Kubernetes would set FACEPIN_PORT to a URL, which is not a valid port.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: facepin}
      containers:
        - name: facepin
          image: facepin
          ports:
            - {name: http, containerPort: 8000}
          env:
            # A missing or empty secret stops the pod, so the route is never open by mistake.
            - name: FACEPIN_API_KEYS
              valueFrom:
                secretKeyRef: {name: facepin, key: api-keys}
            # Keep serving after SIGTERM until every proxy has learnt that the pod is terminating.
            - {name: FACEPIN_DRAIN_DELAY, value: "10"}
            - {name: FACEPIN_DRAIN_TIMEOUT, value: "20"}
            # These limits keep the most expensive requests within the container's memory limit.
            - {name: FACEPIN_MAX_PIXELS, value: "52000000"}
            - {name: FACEPIN_MAX_WORK_BYTES, value: 700MiB}
            - {name: FACEPIN_MAX_QUEUE_BYTES, value: 256MiB}
          # The service starts one process for each core of the CPU limit.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {cpu: "1", memory: 2Gi}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 32Mi}

# Give it your image and pipelines, and first make its secret:
#   kubectl create secret generic rowtide --from-literal=PGPASSWORD=... --from-literal=ROWTIDE_LISTEN_AUTH=USER:PASSWORD
apiVersion: v1
kind: ConfigMap
metadata:
  name: rowtide
data:
  pipelines.toml: |
    name = "shop"
    source = "postgres://app@postgres/shop"
    sink = "kafka://kafka:9092"
    errors.retry.timeout = -1
---
# A StatefulSet, since a pipeline into files or a webhook keeps its position on the volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rowtide
spec:
  serviceName: rowtide
  # A second would only take the pipelines over from the first.
  replicas: 1
  # Otherwise a pod whose pipeline has failed is not replaced by an update.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: rowtide}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rowtide}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rowtide
          image: rowtide:0.1.0
          args: [run, /etc/rowtide/pipelines.toml, --listen, "0.0.0.0:8081", --log-format, json]
          envFrom:
            - secretRef: {name: rowtide}
          ports:
            - {name: http, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /health, port: http}
          # Not /health: a restart mends no sink, and the process guards the source while it waits.
          livenessProbe:
            tcpSocket: {port: http}
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: pipelines, mountPath: /etc/rowtide}
            - {name: state, mountPath: /var/lib/rowtide}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: pipelines
          configMap: {name: rowtide}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: rowtide
spec:
  selector: {app.kubernetes.io/name: rowtide}
  # Its metrics and its status page matter most while it is unhealthy.
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: 8081, targetPort: http}

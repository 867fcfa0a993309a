# Two polld nodes on a Postgres of your own. docs/production.md says how to make the image and the Secret `polld`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: polld
  labels: {app.kubernetes.io/name: polld}
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: polld}
  template:
    metadata:
      labels: {app.kubernetes.io/name: polld}
    spec:
      automountServiceAccountToken: false
      # Service links would add variables such as POLLD_PORT, among polld's own.
      enableServiceLinks: false
      # The stop delay, then up to 10 s to drain, and a margin.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: polld}
      containers:
        - name: polld
          image: registry.example.com/polld:0.1.0
          env:
            - {name: POLLD_DATABASE_URL_FILE, value: /etc/polld/database-url}
            - {name: POLLD_SECRET_KEY_FILE, value: /etc/polld/secret-key}
            - {name: POLLD_OLD_SECRET_KEY_FILE, value: /etc/polld/old-secret-key}
            - {name: POLLD_TENANTS_FILE, value: /etc/polld/tenants.toml}
            - {name: POLLD_PUBLIC_URL, value: "https://polld.example.com"}
            # Kubernetes goes on routing to a pod for a moment after it has sent SIGTERM.
            - {name: POLLD_STOP_DELAY, value: "10"}
            - {name: POLLD_LOG_FORMAT, value: json}
          ports:
            - {name: http, containerPort: 8080}
          # The port opens once the schema is migrated, which this gives ten minutes.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          # Not /readyz: a restart during a database outage would lose replies that wait to be stored.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Not by subPath, under which a changed tenants file would never reach the pod.
            - {name: secrets, mountPath: /etc/polld, readOnly: true}
      volumes:
        - name: secrets
          # The mode is 0440.
          secret: {secretName: polld, defaultMode: 288}
---
apiVersion: v1
kind: Service
metadata:
  name: polld
  labels: {app.kubernetes.io/name: polld}
spec:
  selector: {app.kubernetes.io/name: polld}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: polld
  labels: {app.kubernetes.io/name: polld}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: polld}

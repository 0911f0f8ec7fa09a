apiVersion: apps/v1
kind: Deployment
metadata:
  name: resque-bridge-worker
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: resque-bridge
      app.kubernetes.io/component: worker
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: resque-bridge
        app.kubernetes.io/component: worker
    spec:
      # shutdown_grace, and time to store the last outcomes.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: resque-bridge
          args: [serve, --role, worker]
          env:
            - name: BRIDGE_REDIS_URL
              valueFrom: { secretKeyRef: { name: resque-bridge, key: redis-url } }
            - name: METRICS_TOKEN
              valueFrom: { secretKeyRef: { name: resque-bridge, key: metrics-token } }
          ports:
            - { name: http, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 1
            failureThreshold: 60
          # Not /readyz: a restart does not bring Redis back.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          # A process uses about one core at most, so scale by replicas.
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/resque-bridge, readOnly: true }
      volumes:
        - name: config
          configMap: { name: resque-bridge }
---
# By CPU, not by queue length: `concurrency` holds across replicas, so more of them help only busy ones.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: resque-bridge-worker
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: resque-bridge-worker }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 100 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: resque-bridge-worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: resque-bridge
      app.kubernetes.io/component: worker

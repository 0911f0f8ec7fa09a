apiVersion: apps/v1
kind: Deployment
metadata:
  name: resque-bridge-gateway
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: resque-bridge
      app.kubernetes.io/component: gateway
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: resque-bridge
        app.kubernetes.io/component: gateway
    spec:
      # The preStop sleep, shutdown_grace, and time to answer the last requests.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gateway
          image: resque-bridge
          args: [serve, --role, gateway]
          env:
            - name: BRIDGE_REDIS_URL
              valueFrom: { secretKeyRef: { name: resque-bridge, key: redis-url } }
            - name: METRICS_TOKEN
              valueFrom: { secretKeyRef: { name: resque-bridge, key: metrics-token } }
            - name: APP_TOKEN
              valueFrom: { secretKeyRef: { name: resque-bridge, key: app-token } }
            - name: ADMIN_TOKEN
              valueFrom: { secretKeyRef: { name: resque-bridge, key: admin-token } }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: grpc, containerPort: 50051 }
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
          # Keeps taking jobs until the Service has stopped sending them here.
          lifecycle:
            preStop: { sleep: { seconds: 5 } }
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
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: resque-bridge-gateway
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: resque-bridge-gateway }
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
  name: resque-bridge-gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: resque-bridge
      app.kubernetes.io/component: gateway
---
apiVersion: v1
kind: Service
metadata:
  name: resque-bridge
spec:
  selector:
    app.kubernetes.io/name: resque-bridge
    app.kubernetes.io/component: gateway
  ports:
    - { name: http, port: 8080, targetPort: http }
    - { name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c }

# One DNS record for each gateway and worker, for Prometheus to find them by.
apiVersion: v1
kind: Service
metadata:
  name: resque-bridge-pods
spec:
  clusterIP: None
  # Without Redis no pod is ready, and that is when their metrics matter most.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: resque-bridge
  ports:
    - { name: http, port: 8080, targetPort: http }

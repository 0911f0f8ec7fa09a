apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - config.yaml
  - gateway.yaml
  - worker.yaml
  - metrics.yaml
images:
  # Where you pushed the image of deploy/Dockerfile.
  - name: resque-bridge
    newName: registry.example.com/resque-bridge
    newTag: 0.1.1

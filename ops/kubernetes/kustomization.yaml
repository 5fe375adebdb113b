# docs/deployment.md has the steps, including the command that creates the Secret.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - disruption-budget.yaml
  - service.yaml
images:
  - name: tailrace
    newName: registry.example.com/tailrace
    newTag: 0.1.0
# The ConfigMap's name gets a hash of its content, so a change to the settings replaces the pods.
configMapGenerator:
  - name: tailrace
    files:
      - tailrace.toml

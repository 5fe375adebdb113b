# A drain of nodes evicts one pod at a time, so the other can take over.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tailrace
  labels: {app.kubernetes.io/name: tailrace}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: tailrace}

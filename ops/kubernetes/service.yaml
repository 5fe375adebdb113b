# Prometheus finds each pod through this Service. It is headless, since the holder and the standby report different things.
apiVersion: v1
kind: Service
metadata:
  name: tailrace
  labels: {app.kubernetes.io/name: tailrace}
spec:
  clusterIP: None
  # A pod that has lost its source is not ready, and its metrics must still be scraped.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: tailrace}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}

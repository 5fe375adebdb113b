apiVersion: apps/v1
kind: Deployment
metadata:
  name: tailrace
  labels: {app.kubernetes.io/name: tailrace}
spec:
  # One pod holds the lease and runs the stream. The other is its standby.
  replicas: 2
  # A new pod must be ready before an old one stops, so there is always a standby to take over.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: tailrace}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tailrace}
    spec:
      # This outlasts every step of a clean stop.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      # The variables that Kubernetes sets for a Service named tailrace-… would look like settings.
      enableServiceLinks: false
      # Each version's pods go to different nodes. A pod of the next version may join one during an update.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tailrace}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tailrace
          image: tailrace
          args: [run]
          env:
            # As a variable, it also applies to commands such as: kubectl exec deploy/tailrace -- tailrace status
            - {name: TAILRACE_CONFIG, value: /etc/tailrace/tailrace.toml}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          # The lease decides a takeover, so this probe need not be quick. It only replaces a pod that stays frozen.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 15
            timeoutSeconds: 12
            failureThreshold: 4
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          # There is no CPU limit, since a throttled holder may renew its lease too late.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/tailrace, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/tailrace, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: tailrace}
        - name: secrets
          secret: {secretName: tailrace, defaultMode: 0440}
        # It holds the sockets, and any transaction that is too large for memory. Nothing here outlives a takeover.
        - name: scratch
          emptyDir: {}

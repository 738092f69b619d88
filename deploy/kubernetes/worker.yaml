# The workers of the queue notes.jobs. KEDA sets the number of replicas.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: notes-worker
spec:
  selector:
    matchLabels: {app: notes-worker}
  template:
    metadata:
      labels: {app: notes-worker}
    spec:
      # Long enough for the longest job, which is a handler's default timeout.
      terminationGracePeriodSeconds: 3630
      containers:
        - name: worker
          image: notes:0.1.0
          envFrom:
            - secretRef: {name: federation}
          env:
            # Below the grace period, so that a job that is still running is handed back and not killed.
            - {name: FEDERATION_GRACE_SEC, value: "3600"}
            - {name: FEDERATION_METRICS_ADDR, value: "0.0.0.0:9464"}
            - {name: FEDERATION_LOG_FORMAT, value: json}
          ports:
            - {name: metrics, containerPort: 9464}
          # Both answer while a handler blocks. A worker that has lost a server stays alive, and reconnects.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            runAsNonRoot: true
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}

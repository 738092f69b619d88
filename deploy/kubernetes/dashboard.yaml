apiVersion: apps/v1
kind: Deployment
metadata:
  name: federation-dashboard
spec:
  # A replay or a selection of jobs lives in the copy that began it.
  replicas: 1
  selector:
    matchLabels: {app: federation-dashboard}
  template:
    metadata:
      labels: {app: federation-dashboard}
    spec:
      containers:
        - name: dashboard
          image: fedctl:0.2.0
          args: [ui, --listen, "0.0.0.0:8642", --file, /etc/federation/definitions.json]
          envFrom:
            - secretRef: {name: federation}
            - secretRef: {name: federation-dashboard}
          ports:
            - {name: http, containerPort: 8642}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            runAsNonRoot: true
          volumeMounts:
            - {name: definitions, mountPath: /etc/federation}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: definitions
          configMap: {name: federation-definitions}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: federation-dashboard
spec:
  selector: {app: federation-dashboard}
  ports:
    - {name: http, port: 8642, targetPort: http}

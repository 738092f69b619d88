# Makes or updates the ledger's tables and the broker's queues. It is safe to run again.
apiVersion: batch/v1
kind: Job
metadata:
  name: federation-migrate
spec:
  # A finished job is deleted, so that the next deploy can make it again.
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: ledger
          image: fedctl:0.2.0
          args: [migrate]
          envFrom:
            - secretRef: {name: federation}
        - name: topology
          image: fedctl:0.2.0
          args: [topology, apply, --file, /etc/federation/definitions.json]
          envFrom:
            - secretRef: {name: federation}
          volumeMounts:
            - {name: definitions, mountPath: /etc/federation}
      volumes:
        - name: definitions
          configMap: {name: federation-definitions}

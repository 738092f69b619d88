# Scales the workers from zero on the jobs that run or could run now.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: notes-worker
spec:
  scaleTargetRef: {name: notes-worker}
  minReplicaCount: 0
  maxReplicaCount: 20
  pollingInterval: 15
  cooldownPeriod: 300
  triggers:
    - type: postgresql
      metadata:
        connectionFromEnv: FEDERATION_DATABASE_URL
        query: SELECT federation.runnable('notes.jobs')
        # Jobs for each replica. With a replica's slots here, every job gets a slot at once.
        targetQueryValue: "20"

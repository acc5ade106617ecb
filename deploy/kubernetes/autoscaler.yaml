# Scale on CPU only. Memory use says little about load, because idle instances keep theirs until it is needed elsewhere.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: kraal
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: kraal }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 80 }

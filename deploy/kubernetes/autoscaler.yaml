# By CPU alone: idle instances hold memory until something else wants it.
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

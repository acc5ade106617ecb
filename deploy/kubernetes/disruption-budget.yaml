apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kraal
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: kraal }

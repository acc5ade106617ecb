apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "kraal.name" . }}
  labels: {{- include "kraal.labels" (list . "server") | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "kraal.selector" (list . "server") | nindent 6 }}

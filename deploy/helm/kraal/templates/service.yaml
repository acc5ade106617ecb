apiVersion: v1
kind: Service
metadata:
  name: {{ include "kraal.name" . }}
  labels: {{- include "kraal.labels" (list . "server") | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  {{- if eq .Values.service.type "LoadBalancer" }}
  # Otherwise every visitor would have a node's address, and share its rate limit.
  externalTrafficPolicy: Local
  {{- end }}
  selector: {{- include "kraal.selector" (list . "server") | nindent 4 }}
  ports:
    - { name: http, port: 80, targetPort: http }
    {{- if .Values.acme.enabled }}
    - { name: https, port: 443, targetPort: https }
    {{- end }}

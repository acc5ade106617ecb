{{- if not .Values.sites.existingClaim -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "kraal.name" . }}-sites
  labels: {{- include "kraal.labels" (list . "server") | nindent 4 }}
  annotations:
    # `helm uninstall` must not delete the customers' files.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteMany]
  {{- with .Values.sites.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ .Values.sites.size }} }
{{- end }}

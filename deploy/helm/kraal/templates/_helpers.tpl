{{/* It is short enough for the suffixes that the chart and a StatefulSet add. */}}
{{- define "kraal.name" -}}
{{- $name := contains "kraal" .Release.Name | ternary .Release.Name (printf "%s-kraal" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "kraal.selector" -}}
app.kubernetes.io/name: kraal
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "kraal.labels" -}}
{{ include "kraal.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "kraal.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: { drop: [ALL] }
{{- end }}

{{/* Takes the number of the user and the group. */}}
{{- define "kraal.podSecurity" -}}
runAsNonRoot: true
runAsUser: {{ . }}
runAsGroup: {{ . }}
fsGroup: {{ . }}
fsGroupChangePolicy: OnRootMismatch
seccompProfile: { type: RuntimeDefault }
{{- end }}

{{/* A value in TOML. Helm's own `toToml` writes a whole number as 8.0. */}}
{{- define "kraal.value" -}}
{{- $items := list -}}
{{- if kindIs "map" . -}}
  {{- range $key, $value := . }}{{ $items = append $items (printf "%s = %s" (toJson $key) (include "kraal.value" $value)) }}{{ end -}}
  { {{ join ", " $items }} }
{{- else if kindIs "slice" . -}}
  {{- range . }}{{ $items = append $items (include "kraal.value" .) }}{{ end -}}
  [{{ join ", " $items }}]
{{- else -}}
  {{ toRawJson . }}
{{- end -}}
{{- end }}

{{- define "kraal.table" -}}
{{- range $key, $value := . }}
{{ $key }} = {{ include "kraal.value" $value }}
{{- end }}
{{- end }}

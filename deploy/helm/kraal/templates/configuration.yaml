{{- /* The manifest and Valkey's users are made in one file, since both need the same random seed. */ -}}
{{- $name := include "kraal.name" . }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace (printf "%s-valkey" $name) }}
{{- $seed := .Values.valkey.passwordSeed | default (dig "data" "seed" "" $stored | b64dec) | default (randAlphaNum 32) }}
{{- $valkey := printf "%s-valkey.%s.svc.%s:6379" $name .Release.Namespace .Values.clusterDomain }}
{{- $storedSalts := dig "data" "salts" "" $stored | b64dec | default "{}" | fromJson }}
{{- $salts := dict }}
{{- $users := list }}

{{- $server := merge (deepCopy .Values.server) (dict "replica_group" $name "watch_manifest" true "internal_addr" "0.0.0.0:9090") }}
{{- if .Values.acme.enabled }}{{ $_ := set $server "https_addr" "0.0.0.0:8443" }}{{ end }}

{{- $welcome := dict "hosts" (list "*") "dir" "/usr/share/kraal/welcome" "document_root" "public" }}
{{- $tenants := deepCopy .Values.tenants | default (dict "welcome" $welcome) }}
{{- range $tenant, $keys := $tenants }}
  {{- if and (eq (toString ($keys.tls | default $.Values.defaults.tls) | lower) "acme") (not $.Values.acme.enabled) }}
    {{- fail (printf "the tenant `%s` has `tls: acme`: set `acme.enabled`" $tenant) }}
  {{- end }}
  {{- $ini := print (include "kraal.value" ($keys.ini | default dict)) (include "kraal.value" ($.Values.defaults.ini | default dict)) }}
  {{- if and $.Values.valkey.enabled (not (regexMatch `[".]save_(handler|path)" =` $ini)) }}
    {{- /*
    A name may pass to another customer. So the user, the password and the keys also depend on the first host, and on a salt
    that is forgotten when the tenant is removed. The user must change too, since an open connection keeps its user's rights.
    */}}
    {{- $salt := empty $.Values.valkey.passwordSeed | ternary (get $storedSalts $tenant | default (randAlphaNum 16)) "" }}
    {{- $_ := set $salts $tenant $salt }}
    {{- $hosts := kindIs "string" $keys.hosts | ternary (splitList "," (toString $keys.hosts)) $keys.hosts | default (list "") }}
    {{- $owner := printf "%s/%s" $salt (first $hosts | toString | trim | lower) | sha256sum | trunc 16 }}
    {{- $user := printf "%s-%s" $tenant $owner }}
    {{- $prefix := printf "%s:%s:" $tenant $owner }}
    {{- $password := printf "%s/%s" $seed $prefix | sha256sum }}
    {{- /* Each tenant is a user that can reach only its own keys, with only the commands that sessions need. */}}
    {{- $commands := "+get +getex +setex +expire +exists +del +echo +ping" }}
    {{- $users = append $users (printf "user %s on #%s ~%s* %s" $user (sha256sum $password) $prefix $commands) }}
    {{- $path := printf "tcp://%s?auth[]=%s&auth[]=%s&prefix=%s&timeout=5&read_timeout=5" $valkey $user $password $prefix }}
    {{- $_ := set $keys "ini" (merge (dict "session.save_handler" "redis" "session.save_path" $path) ($keys.ini | default dict)) }}
    {{- $rules := hasKey $keys "allow_outbound" | ternary $keys.allow_outbound $.Values.defaults.allow_outbound | default list }}
    {{- $rules = kindIs "string" $rules | ternary (splitList "," (toString $rules)) $rules }}
    {{- $_ := set $keys "allow_outbound" (append $rules $valkey) }}
  {{- end }}
{{- end }}
# The manifest is a Secret, since it holds each tenant's password for Valkey.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-manifest
  labels: {{- include "kraal.labels" (list . "server") | nindent 4 }}
stringData:
  kraal.toml: |
    [server]
    {{- include "kraal.table" $server | trim | nindent 4 }}

    [defaults]
    {{- include "kraal.table" .Values.defaults | trim | nindent 4 }}
    {{- range $tenant, $keys := $tenants }}

    [tenants.{{ toJson $tenant }}]
    {{- include "kraal.table" $keys | trim | nindent 4 }}
    {{- end }}
{{- if .Values.valkey.enabled }}
{{- $password := printf "%s:reloader" $seed | sha256sum }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-valkey
  labels: {{- include "kraal.labels" (list . "valkey") | nindent 4 }}
stringData:
  seed: {{ quote $seed }}
  salts: {{ toJson $salts | quote }}
  users.acl: |
    user default off
    user reloader on #{{ sha256sum $password }} +acl|load
    {{- range $users }}
    {{ . }}
    {{- end }}
  reloader-password: {{ quote $password }}
{{- end }}

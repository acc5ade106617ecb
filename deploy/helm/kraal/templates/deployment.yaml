{{- $name := include "kraal.name" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "kraal.labels" (list . "server") | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "kraal.selector" (list . "server") | nindent 6 }}
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  template:
    metadata:
      labels: {{- include "kraal.labels" (list . "server") | nindent 8 }}
      annotations:
        # A reload does not apply [server], so a change to it must replace the pods.
        checksum/server: {{ toJson .Values.server | sha256sum | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      # Long enough for the `preStop` pause, the drain, and handing back the Leases.
      terminationGracePeriodSeconds: {{ add .Values.server.drain_timeout_seconds 15 }}
      securityContext: {{- include "kraal.podSecurity" 82 | nindent 8 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "kraal.selector" (list . "server") | nindent 14 }}
      containers:
        - name: kraal
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          ports:
            - { name: http, containerPort: 8080 }
            {{- if .Values.acme.enabled }}
            - { name: https, containerPort: 8443 }
            {{- end }}
            - { name: internal, containerPort: 9090 }
          startupProbe:
            httpGet: { path: /startupz, port: internal }
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /readyz, port: internal }
            periodSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: internal }
            timeoutSeconds: 5
          # Load balancers learn late that a pod is terminating, so it keeps serving for a moment.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          resources: {{ toJson .Values.resources }}
          securityContext: {{- include "kraal.containerSecurity" . | nindent 12 }}
          # Do not use `subPath`: Kubernetes does not update a file that is mounted that way.
          volumeMounts:
            - { name: manifest, mountPath: /etc/kraal, readOnly: true }
            {{- if .Values.existingSecret }}
            - { name: secrets, mountPath: /run/kraal-secrets, readOnly: true }
            {{- end }}
            - { name: sites, mountPath: /srv }
            - { name: state, mountPath: /var/lib/kraal }
      volumes:
        - { name: manifest, secret: { secretName: {{ $name }}-manifest } }
        {{- with .Values.existingSecret }}
        - { name: secrets, secret: { secretName: {{ quote . }} } }
        {{- end }}
        - { name: sites, persistentVolumeClaim: { claimName: {{ .Values.sites.existingClaim | default (printf "%s-sites" $name) | quote }} } }
        - { name: state, emptyDir: {} }

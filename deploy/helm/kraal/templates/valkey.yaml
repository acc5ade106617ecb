{{- if .Values.valkey.enabled -}}
{{- $name := printf "%s-valkey" (include "kraal.name" .) -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "kraal.labels" (list . "valkey") | nindent 4 }}
spec:
  serviceName: {{ $name }}
  selector:
    matchLabels: {{- include "kraal.selector" (list . "valkey") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kraal.selector" (list . "valkey") | nindent 8 }}
      annotations:
        checksum/seed: {{ sha256sum .Values.valkey.passwordSeed | quote }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{- include "kraal.podSecurity" 999 | nindent 8 }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: valkey
          image: {{ quote .Values.valkey.image }}
          command: [valkey-server]
          args:
            - --aclfile
            - /etc/valkey/users.acl
            - --protected-mode
            - "no"
            - --dir
            - /data
            - --appendonly
            - "yes"
            - --maxmemory
            - {{ .Values.valkey.maxMemory }}
            - --maxmemory-policy
            - allkeys-lru
            # Tenants can connect, so one command must not be able to take all the memory.
            - --proto-max-bulk-len
            - 16mb
            - --maxmemory-clients
            - 25%
          ports:
            - { name: valkey, containerPort: 6379 }
          readinessProbe:
            tcpSocket: { port: valkey }
            periodSeconds: 2
          resources: {{ toJson .Values.valkey.resources }}
          securityContext: {{- include "kraal.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - { name: users, mountPath: /etc/valkey, readOnly: true }
            - { name: data, mountPath: /data }
        # It rereads the users, so that adding a tenant needs no restart, which would interrupt all the others.
        - name: reloader
          image: {{ quote .Values.valkey.image }}
          command: [sh, -c, "trap exit TERM; while sleep 5; do valkey-cli --user reloader ACL LOAD | grep -v '^OK$'; done"]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: { name: {{ $name }}, key: reloader-password }
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 32Mi }
          securityContext: {{- include "kraal.containerSecurity" . | nindent 12 }}
      volumes:
        - { name: users, secret: { secretName: {{ $name }}, items: [{ key: users.acl, path: users.acl }] } }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.valkey.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.valkey.size }} }
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "kraal.labels" (list . "valkey") | nindent 4 }}
spec:
  selector: {{- include "kraal.selector" (list . "valkey") | nindent 4 }}
  ports:
    - { name: valkey, port: 6379 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "kraal.labels" (list . "valkey") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "kraal.selector" (list . "valkey") | nindent 6 }}
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "kraal.selector" (list . "server") | nindent 14 }}
      ports:
        - { port: 6379 }
{{- end }}

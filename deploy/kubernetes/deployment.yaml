apiVersion: apps/v1
kind: Deployment
metadata:
  name: kraal
spec:
  selector:
    matchLabels: { app: kraal }
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  template:
    metadata:
      labels: { app: kraal }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9090" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Long enough for the `preStop` pause below and `drain_timeout_seconds`, with a margin.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 82
        runAsGroup: 82
        fsGroup: 82
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: kraal }
      containers:
        - name: kraal
          image: kraal
          imagePullPolicy: IfNotPresent
          ports:
            - { name: http, containerPort: 8080 }
            - { name: internal, containerPort: 9090 }
          startupProbe:
            httpGet: { path: /startupz, port: 9090 }
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: 9090 }
            periodSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: 9090 }
            timeoutSeconds: 5
          # Load balancers learn late that a pod is terminating, so it keeps serving for a moment.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { cpu: "2", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          # Do not use `subPath`: Kubernetes does not update a file that is mounted that way.
          volumeMounts:
            - { name: manifest, mountPath: /etc/kraal, readOnly: true }
            - { name: secrets, mountPath: /run/kraal-secrets, readOnly: true }
            - { name: sites, mountPath: /srv }
            - { name: state, mountPath: /var/lib/kraal }
      volumes:
        - { name: manifest, configMap: { name: kraal } }
        - { name: secrets, secret: { secretName: kraal-secrets, optional: false } }
        - { name: sites, persistentVolumeClaim: { claimName: kraal-sites } }
        - { name: state, emptyDir: {} }

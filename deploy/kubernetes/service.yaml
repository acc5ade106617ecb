apiVersion: v1
kind: Service
metadata:
  name: kraal
spec:
  selector: { app: kraal }
  ports:
    - { name: http, port: 80, targetPort: http }

# The tenants' folders, which every replica must see.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: kraal-sites
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 10Gi }

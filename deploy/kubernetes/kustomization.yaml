apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, sites.yaml, disruption-budget.yaml, autoscaler.yaml]

# Put your registry's name here.
images:
  - name: kraal
    newName: localhost/kraal

configMapGenerator:
  - name: kraal
    files: [kraal.toml]

secretGenerator:
  - name: kraal-secrets
    literals: [welcome-key=change-me]

# The ConfigMap keeps its name, so a change reaches the running pods, which then reload.
generatorOptions:
  disableNameSuffixHash: true

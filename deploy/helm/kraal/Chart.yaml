apiVersion: v2
name: kraal
description: A PHP application server that runs each site in its own WebAssembly sandbox
type: application
version: 0.1.0
appVersion: 0.1.0
# The pause before shutdown is a `sleep` action.
kubeVersion: ">=1.30.0-0"

apiVersion: v1
kind: Namespace
metadata:
  name: imshard
  labels:
    pod-security.kubernetes.io/enforce: restricted

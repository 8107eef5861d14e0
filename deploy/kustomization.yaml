# Run deploy/make-secrets, put your bucket's keys in secrets/env, and name your image below. Then: kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: imshard

images:
  - name: imshard
    newName: imshard
    newTag: 0.1.0

resources:
  - kubernetes/namespace.yaml
  - kubernetes/network.yaml
  - kubernetes/postgres.yaml
  - kubernetes/prefect.yaml
  - kubernetes/dask.yaml

patches:
  - path: kubernetes/restricted.yaml
    target: {kind: Deployment|StatefulSet|Job}

configMapGenerator:
  - name: settings
    files: [config.yaml, prefect.yaml]
  - name: s3
    literals:
      - AWS_REGION=us-east-1 # Add AWS_ENDPOINT_URL for an object store other than Amazon's.

secretGenerator:
  - name: passwords
    envs: [secrets/env]
  - name: tls
    files: [secrets/ca.pem, secrets/dask.pem, secrets/dask.key]

---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: $SLOT
  namespace: "$NAMESPACE"
  labels:
    nodegate.io/slot: register

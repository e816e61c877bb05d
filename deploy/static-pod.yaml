# Copy to /etc/kubernetes/manifests on each control-plane node. See docs/operations.md for the kubeconfig and roles.
apiVersion: v1
kind: Pod
metadata:
  name: slicekeeper
  namespace: kube-system
  labels:
    component: slicekeeper
    tier: control-plane
spec:
  # Needs no scheduler, network plugin, kube-proxy, cluster DNS or admission webhook.
  hostNetwork: true
  dnsPolicy: Default
  priorityClassName: system-node-critical
  priority: 2000001000
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: slicekeeper
      image: registry.example.com/slicekeeper:0.2.0
      args:
        - run
        - --kubeconfig=/etc/kubernetes/slicekeeper.conf
        - --bind-address=127.0.0.1,$(POD_IP)
        - --port=10265
      env:
        # The Node's address, at which Prometheus scrapes. Remove it from --bind-address to serve on loopback only.
        - name: POD_IP
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
      ports:
        - name: metrics
          containerPort: 10265
      livenessProbe:
        httpGet:
          host: 127.0.0.1
          path: /healthz
          port: 10265
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet:
          host: 127.0.0.1
          path: /readyz
          port: 10265
        periodSeconds: 2
        timeoutSeconds: 5
      resources:
        requests:
          cpu: 100m
          memory: 128Mi
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: kubeconfig
          mountPath: /etc/kubernetes/slicekeeper.conf
          readOnly: true
  volumes:
    - name: kubeconfig
      hostPath:
        path: /etc/kubernetes/slicekeeper.conf
        type: File

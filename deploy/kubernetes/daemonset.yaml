# One awaitscope on each node, which profiles all of its pods and services. It needs a token:
#   kubectl -n awaitscope create secret generic awaitscope --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Namespace
metadata:
  name: awaitscope
  labels:
    # The other levels allow neither hostPID nor these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: awaitscope
  namespace: awaitscope
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: awaitscope
  template:
    metadata:
      labels:
        app.kubernetes.io/name: awaitscope
    spec:
      hostPID: true
      # It never asks the API server.
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: awaitscope
          image: awaitscope:0.1.0
          args: [daemon, --listen, "0.0.0.0:7469"]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: AWAITSCOPE_LABELS
              value: node=$(NODE_NAME)
            - name: AWAITSCOPE_HTTP_TOKEN_FILE
              value: /etc/awaitscope/secret/token
          ports:
            - name: awaitscope
              containerPort: 7469
          readinessProbe:
            httpGet:
              path: /healthz
              port: awaitscope
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: awaitscope
            initialDelaySeconds: 30
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 256Mi
            limits:
              cpu: "1"
              memory: 1Gi
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            # The runtime's default reads only processes under that same profile.
            appArmorProfile:
              type: Unconfined
            capabilities:
              drop: [ALL]
              # Add SYS_ADMIN where the node's kernel.perf_event_paranoid is above 2.
              add:
                - BPF  # loads the sampler
                - PERFMON  # opens the CPU clocks, and reads stacks
                - SYS_PTRACE  # reads the node's processes
                - DAC_OVERRIDE  # opens their rings, files and .NET sockets
                - CHECKPOINT_RESTORE  # opens libraries that an upgrade of the node has replaced
                - SYSLOG  # names kernel frames
                - IPC_LOCK  # maps the clocks' buffers beside those of the node's other profilers
          volumeMounts:
            - name: secret
              mountPath: /etc/awaitscope/secret
              readOnly: true
            - name: state
              mountPath: /var/lib/awaitscope
            - name: cache
              mountPath: /var/cache/awaitscope
            # The names of these links tell each container's pod. The logs are not mounted.
            - name: container-names
              mountPath: /var/log/containers
              readOnly: true
      volumes:
        - name: secret
          secret:
            secretName: awaitscope
            defaultMode: 256  # 0400
        # The history outlives the pod.
        - name: state
          hostPath:
            path: /var/lib/awaitscope
            type: DirectoryOrCreate
        - name: cache
          emptyDir: {}
        - name: container-names
          hostPath:
            path: /var/log/containers
            type: Directory

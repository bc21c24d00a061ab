# A service with awaitscope beside it, which profiles this pod alone. It needs a token:
#   kubectl create secret generic awaitscope --from-literal=token="$(openssl rand -hex 32)"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: shop
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shop
    spec:
      # The sidecar takes the processes that it sees.
      shareProcessNamespace: true
      containers:
        # Yours. It needs no change, no capability and no shared volume.
        - name: shop
          image: shop:1.0
          securityContext:
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # .NET makes its diagnostics socket there.
            - name: shop-tmp
              mountPath: /tmp

        - name: awaitscope
          image: awaitscope:0.1.0
          args: [daemon, --listen, "0.0.0.0:7469"]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: POD_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.uid
            - name: AWAITSCOPE_LABELS
              value: pod=$(POD_NAME),namespace=$(POD_NAMESPACE),pod_uid=$(POD_UID)
            - name: AWAITSCOPE_HTTP_TOKEN_FILE
              value: /etc/awaitscope/secret/token
            # Well below the volume's limit, at which the whole pod is evicted.
            - name: AWAITSCOPE_HISTORY_MAX_SIZE
              value: 128MiB
          ports:
            - name: awaitscope
              containerPort: 7469
          # No readiness probe: a slow profiler must not take the service out of its load balancer.
          livenessProbe:
            httpGet:
              path: /healthz
              port: awaitscope
            initialDelaySeconds: 10
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 20m
              memory: 96Mi
            limits:
              cpu: "1"
              memory: 512Mi
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              # Add SYS_ADMIN where the node's kernel.perf_event_paranoid is above 2.
              add:
                - BPF  # loads the sampler
                - PERFMON  # opens the CPU clocks, and reads stacks
                - SYS_PTRACE  # reads the other containers' processes
                - DAC_OVERRIDE  # opens their rings, files and .NET sockets
                - SYSLOG  # names kernel frames
                - IPC_LOCK  # maps the clocks' buffers beside those of the node's other profilers
          volumeMounts:
            - name: awaitscope-secret
              mountPath: /etc/awaitscope/secret
              readOnly: true
            - name: awaitscope-state
              mountPath: /var/lib/awaitscope
            - name: awaitscope-cache
              mountPath: /var/cache/awaitscope
      volumes:
        - name: shop-tmp
          emptyDir: {}
        - name: awaitscope-secret
          secret:
            secretName: awaitscope
            defaultMode: 256  # 0400
        - name: awaitscope-state
          emptyDir:
            sizeLimit: 1Gi
        - name: awaitscope-cache
          emptyDir: {}

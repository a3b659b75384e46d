# Converts one checkpoint on four machines. Each pod writes its share of the shards to the shared
# volume, and whichever finishes last publishes the output. A pod that is killed resumes.
#
# Set the image, the claim and the two paths, then: kubectl apply -f convert-job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: draftdock-convert
spec:
  completionMode: Indexed
  completions: 4 # the N of --part below
  parallelism: 4
  backoffLimit: 12
  podFailurePolicy:
    rules:
      - action: FailJob # exit 1 is a fault in the checkpoint, which no retry cures
        onExitCodes:
          containerName: convert
          operator: In
          values: [1]
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: convert
          image: registry.example.com/draftdock:slim
          args:
            - convert
            - --checkpoint_path=/models/source
            - --output_path=/models/converted
            - --part=$(PART)/4
          env:
            - name: PART
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources:
            requests: { cpu: "2", memory: 512Mi }
            limits: { cpu: "2", memory: 1Gi }
          volumeMounts:
            - name: models
              mountPath: /models
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: models # ReadWriteMany

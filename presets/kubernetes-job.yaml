name: kubernetes-job
description: "Kubernetes Jobs: creates one and follows it to its end. base_url is the API server's URL."
vars:
  - name: token
    description: A bearer token that may create, get and delete Jobs.
    required: false
  - name: namespace
    description: The Job's namespace, unless submit.url or poll.url names it. Default default.
    required: false
  - name: logs
    description: Set to fetch the list of the Job's pods, and the log of each that has ended.
    required: false
  - name: container
    description: The container whose log is fetched. Default the first.
    required: false

job:
  let:
    namespace: vars.namespace or 'default'
    true_conditions: body.status.conditions | selectattr('status', 'eq', 'True')
    failure: let.true_conditions | selectattr('type', 'eq', 'Failed') | first
    # A name may be used again once its Job is deleted. The uid never is.
    uid: submit.body.metadata.uid
    pods_url: poll.url | capture('^([^?]*)/apis/batch/') ~ '/api/v1' ~ poll.url | capture('/namespaces/[^/]+') ~ '/pods'

  headers:
    Authorization: Bearer {{ vars.token }}
  # The Job is named after polld's, so a second try cannot create another.
  submit:
    url: apis/batch/v1/namespaces/{{ let.namespace }}/jobs
    fill:
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: polld-{{ job_id }}
    idempotent: true
  remote_id: "{{ submit.body.metadata.name or submit.body.details.name }}"
  poll:
    url: >-
      {{ submit.url | capture('^([^?]*/jobs)') or './apis/batch/v1/namespaces/' ~ let.namespace | urlencode ~ '/jobs'
      }}/{{ remote_id }}
  # SuccessCriteriaMet and FailureTarget come earlier, while pods are still stopping, and end nothing.
  status:
    from: >-
      (let.true_conditions | map(attribute='type') | select('in', ['Complete', 'Failed']) | first
      or ('Deleted' if body.metadata.deletionTimestamp else 'Suspended' if body.spec.suspend else 'Active'))
      if body.metadata
    succeeded: [Complete]
    failed: [Failed]
    canceled: [Deleted]

  rules:
    # The Job that exists is the one which an earlier try created.
    - phases: [submit]
      codes: [409]
      when: body.reason == 'AlreadyExists' and job_id in (body.details.name or '')
      then: pending
    - phases: [submit]
      codes: [409]
      when: body.reason == 'AlreadyExists'
      then: error
    - when: let.uid and body.metadata.uid and body.metadata.uid != let.uid
      then: error
      message: the Job was deleted, and another has taken its name
    - when: status == 'Failed' and let.failure.reason
      then: failed
      message: "{{ let.failure.reason }}: {{ let.failure.message or 'no reason given' }}"
    # A pod that never started, or has been removed, has no log. The refusal is kept as its part.
    - phases: [fetch]
      codes: [400, 404]
      when: item
      then: succeeded

  strategy: {initial_interval: 1, max_interval: 15, multiplier: 1.5, max_wait: 604800}
  progress: >-
    {'active': body.status.active or 0, 'succeeded': body.status.succeeded or 0, 'failed': body.status.failed or 0}

  fetch:
    - name: pods
      when: vars.logs and poll.body.spec.selector.matchLabels
      request:
        url: "{{ let.pods_url }}"
        query:
          labelSelector: "{{ poll.body.spec.selector.matchLabels | items | map('join', '=') | join(',') }}"
          limit: "100"
          continue: "{{ cursor }}"
      next: body.metadata.continue
    - name: log
      from: pods
      when: "true"
      for_each: >-
        source.body['items'] | selectattr('status.phase', 'in', ['Succeeded', 'Failed'])
        | map(attribute='metadata.name')
      request:
        url: "{{ let.pods_url }}/{{ item }}/log"
        query:
          container: "{{ vars.container or poll.body.spec.template.spec.containers[0].name }}"
        timeout: 120

  output:
    succeeded: "{{ poll.body.status.succeeded }}"
    failed: "{{ poll.body.status.failed }}"
  # By default, deleting a Job leaves its pods running.
  cancel:
    method: DELETE
    url: "{{ poll.url | split('?') | first }}"
    json:
      propagationPolicy: Background
      preconditions:
        uid: "{{ let.uid }}"

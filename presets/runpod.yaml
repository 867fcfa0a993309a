name: runpod
description: "RunPod Serverless: runs a job on an endpoint. The output comes with the last status."
vars:
  - name: token
    description: The API key.
    required: true
  - name: endpoint
    description: The endpoint's id. Needed only to follow a remote_id.
    required: false
  - name: callback
    description: Set to have the vendor call polld when the work ends. Needs --public-url.
    required: false

job:
  base_url: https://api.runpod.ai/v2
  headers:
    Authorization: Bearer {{ vars.token }}
  submit:
    fill:
      webhook: "{{ callback_url if vars.callback }}"
    # /runsync holds the request for up to five minutes, and may answer with the ending.
    timeout: 330
  remote_id: "{{ submit.body.id }}"
  poll:
    url: "{{ submit.url | capture('^([^?]*)/run') or vars.endpoint }}/status/{{ remote_id }}"
  status:
    from: body.status
    succeeded: [COMPLETED]
    failed: [FAILED, TIMED_OUT]
    canceled: [CANCELLED]

  rules:
    - phases: [submit, poll]
      when: status in ['FAILED', 'TIMED_OUT'] or (status == 'COMPLETED' and body.error)
      then: failed
      message: "{{ body.error or 'the status is ' ~ status }}"
    - phases: [submit]
      when: status == 'CANCELLED'
      then: canceled
      message: the status is CANCELLED
    - phases: [submit]
      when: status == 'COMPLETED'
      then: succeeded

  strategy: {initial_interval: 1, max_interval: 15, multiplier: 1.5, max_wait: 86400}
  progress: body.output if status == 'IN_PROGRESS'
  output:
    delay_ms: "{{ poll.body.delayTime }}"
    execution_ms: "{{ poll.body.executionTime }}"
  cancel:
    url: "{{ poll.url | split('?') | first | replace('/status/', '/cancel/') }}"

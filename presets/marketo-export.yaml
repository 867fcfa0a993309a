name: marketo-export
description: "Marketo bulk extract: creates an export, queues it and fetches its file. base_url is the instance's URL."
vars:
  - name: token
    description: An OAuth access token.
    required: true
  - name: export
    description: The export to create, as an object with its fields and filter. Needed to submit.
    required: false
  - name: entity
    description: leads (the default), activities, program/members or customobjects/NAME.
    required: false

job:
  let:
    entity: (vars.entity or 'leads') | safe
    export_id: steps.create.body.result[0].exportId
    export_url: poll.url | capture('^([^?]*)/status[.]json')
    # Every error comes inside a 200.
    error_code: body.errors[0].code | string
    error_message: body.errors[0].message or 'no reason given'

  headers:
    Authorization: Bearer {{ vars.token }}
  prepare:
    - name: create
      request:
        url: bulk/v1/{{ let.entity }}/export/create.json
        headers:
          Content-Type: application/json
        text: "{{ vars.export }}"
        idempotent: true
  # An export runs once, however often it is queued.
  submit:
    url: bulk/v1/{{ let.entity }}/export/{{ let.export_id }}/enqueue.json
    idempotent: true
  remote_id: "{{ let.export_id }}"
  poll:
    url: bulk/v1/{{ let.entity }}/export/{{ remote_id }}/status.json
  status:
    from: body.result[0].status
    succeeded: [Completed]
    failed: [Failed]
    canceled: [Cancelled, Canceled]

  rules:
    - phases: &every_phase [prepare, submit, poll, fetch, cancel]
      when: let.error_code in ['601', '602']
      then: renew
      message: &said "{{ let.error_code }}: {{ let.error_message }}"
    # 1029 has three meanings. The first is that an earlier try has queued this export.
    - phases: [submit]
      when: let.error_code == '1029' and 'already' in let.error_message | lower
      then: pending
    # The second is a full queue, and 606 and 615 are rate limits. The third, a spent daily quota, is an error below.
    - phases: *every_phase
      when: let.error_code in ['606', '615'] or (let.error_code == '1029' and 'quota' not in let.error_message | lower)
      then: throttled
      message: *said
    - phases: *every_phase
      when: let.error_code in ['502', '604', '608', '611', '713']
      then: retry
      message: *said
    # A refused request says nothing of the export, so the job gets no outcome.
    - phases: *every_phase
      when: body.success == false
      then: error
      message: *said
    - when: status == 'Failed'
      then: failed
      message: "{{ body.result[0].errorMsg or 'the status is Failed' }}"

  # Marketo updates the status once a minute, and asks not to be polled more often.
  strategy: {initial_interval: 60, max_interval: 300, multiplier: 1.5, jitter: false, max_wait: 172800}

  fetch:
    - name: file
      request:
        url: "{{ let.export_url }}/file.json"
        timeout: 120

  output:
    records: "{{ poll.body.result[0].numberOfRecords }}"
    checksum: "{{ poll.body.result[0].fileChecksum }}"
  cancel:
    url: "{{ let.export_url }}/cancel.json"

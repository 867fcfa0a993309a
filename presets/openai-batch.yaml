name: openai-batch
description: "OpenAI Batch API: uploads files.input, if given, runs a batch, and fetches its output and error files."
vars:
  - name: token
    description: The API key.
    required: true
  - name: organization
    description: Sent as OpenAI-Organization.
    required: false
  - name: project
    description: Sent as OpenAI-Project.
    required: false

job:
  let:
    counts: body.request_counts

  base_url: https://api.openai.com/v1
  headers:
    Authorization: Bearer {{ vars.token }}
    OpenAI-Organization: "{{ vars.organization }}"
    OpenAI-Project: "{{ vars.project }}"
  prepare:
    - name: upload
      when: files.input.name is endingwith('.jsonl')
      request:
        url: files
        multipart:
          - name: purpose
            text: batch
          - name: file
            file: input
        timeout: 120
        idempotent: true
    # A batch's file is refused unless its name ends in .jsonl.
    - name: renamed_upload
      when: files.input and files.input.name is not endingwith('.jsonl')
      request:
        url: files
        multipart:
          - name: purpose
            text: batch
          - name: file
            file: input
            filename: input.jsonl
        timeout: 120
        idempotent: true
  submit:
    url: batches
    fill:
      input_file_id: "{{ (steps.upload or steps.renamed_upload).body.id }}"
  remote_id: "{{ submit.body.id }}"
  poll:
    url: batches/{{ remote_id }}
  status:
    from: body.status
    succeeded: [completed]
    failed: [failed, expired]
    canceled: [cancelled]

  rules:
    - when: status == 'failed' and body.errors.data
      then: failed
      message: "{{ body.errors.data[0].message }}"
    # A batch is `completed` even if every request failed.
    - when: >-
        status == 'completed' and not let.counts.completed
        and (let.counts.failed > 0 or (body.error_file_id and not body.output_file_id))
      then: failed
      message: every request of the batch failed; the part "errors" says why
    - when: status == 'completed' and let.counts.completed > 0 and not body.output_file_id
      then: error
      message: the batch is completed, but has no output file
    # No wait refills a spent quota.
    - phases: [prepare, submit, poll, fetch]
      codes: [429]
      when: >-
        body.error.type in ['insufficient_quota', 'billing_not_active']
        or body.error.code in ['insufficient_quota', 'billing_hard_limit_reached']
      then: error

  strategy: {initial_interval: 5, max_interval: 120, multiplier: 1.5, max_wait: 93600}
  progress: let.counts

  fetch:
    - name: output
      when: poll.body.output_file_id
      request:
        url: files/{{ poll.body.output_file_id }}/content
    - name: errors
      when: poll.body.error_file_id
      request:
        url: files/{{ poll.body.error_file_id }}/content

  output:
    request_counts: "{{ poll.body.request_counts }}"
    usage: "{{ poll.body.usage }}"
  cancel:
    url: "{{ poll.url | split('?') | first }}/cancel"

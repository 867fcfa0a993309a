name: salesforce-ingest
description: >-
  Salesforce Bulk API 2.0 ingest: creates a job, uploads files.input, starts it, and fetches the records' results.
  base_url is the instance's URL.
vars:
  - name: token
    description: An OAuth access token or session id.
    required: true
  - name: object
    description: The type of the records, such as Account. Needed to submit.
    required: false
  - name: operation
    description: insert (the default), update, upsert, delete or hardDelete.
    required: false
  - name: external_id
    description: The field that an upsert matches by.
    required: false
  - name: line_ending
    description: "The file's line ends: LF (the default) or CRLF."
    required: false
  - name: delimiter
    description: The file's column delimiter, such as TAB. Default COMMA.
    required: false
  - name: version
    description: The API version. Default 60.0.
    required: false

job:
  let:
    # Results can be read only in the API version that made the job.
    job_url: >-
      poll.url | split('?') | first | replace(let.version_path, '/v' ~ poll.body.apiVersion | int ~ '.0/jobs/')
      if poll.body.apiVersion and let.version_path else poll.url | split('?') | first
    version_path: poll.url | capture('/v[0-9.]+/jobs/')
    version: vars.version or '60.0'

  headers:
    Authorization: Bearer {{ vars.token }}
    Accept: application/json
  prepare:
    - name: create
      request:
        url: services/data/v{{ let.version }}/jobs/ingest
        json:
          object: "{{ vars.object }}"
          operation: "{{ vars.operation or 'insert' }}"
          externalIdFieldName: "{{ vars.external_id }}"
          lineEnding: "{{ vars.line_ending }}"
          columnDelimiter: "{{ vars.delimiter }}"
          contentType: CSV
        idempotent: true
    # Salesforce takes one upload for a job and refuses another, so a second try cannot double the records.
    - name: upload
      request:
        method: PUT
        url: services/data/v{{ let.version }}/jobs/ingest/{{ steps.create.body.id }}/batches
        headers:
          Content-Type: text/csv
        file: input
        timeout: 120
        idempotent: true
  submit:
    method: PATCH
    url: services/data/v{{ let.version }}/jobs/ingest/{{ steps.create.body.id }}
    json:
      state: UploadComplete
  remote_id: "{{ steps.create.body.id }}"
  poll:
    url: services/data/v{{ let.version }}/jobs/ingest/{{ remote_id or steps.create.body.id }}
  status:
    from: body.state
    succeeded: [JobComplete]
    failed: [Failed]
    canceled: [Aborted]

  rules:
    - when: status == 'Failed'
      then: failed
      message: "{{ body.errorMessage or 'the state is Failed' }}"
    # A job is JobComplete even if every record failed.
    - when: status == 'JobComplete' and 0 < body.numberRecordsProcessed <= body.numberRecordsFailed
      then: failed
      message: every record failed; the part "failed" says why
    - phases: [prepare, submit, poll, fetch, cancel]
      codes: [403]
      when: body[0].errorCode == 'REQUEST_LIMIT_EXCEEDED'
      then: throttled

  strategy: {initial_interval: 2, max_interval: 60, multiplier: 1.5, max_wait: 86400}
  progress: >-
    {'processed': body.numberRecordsProcessed, 'failed': body.numberRecordsFailed}
    if body.numberRecordsProcessed is defined

  fetch:
    - name: successful
      when: "true"
      request:
        url: "{{ let.job_url }}/successfulResults"
        headers:
          Accept: text/csv
        timeout: 120
    - name: failed
      when: "true"
      request:
        url: "{{ let.job_url }}/failedResults"
        headers:
          Accept: text/csv
        timeout: 120
    - name: unprocessed
      when: outcome != 'succeeded'
      request:
        url: "{{ let.job_url }}/unprocessedrecords"
        headers:
          Accept: text/csv
        timeout: 120

  output:
    processed: "{{ poll.body.numberRecordsProcessed }}"
    failed: "{{ poll.body.numberRecordsFailed }}"
  cancel:
    method: PATCH
    url: "{{ poll.url | split('?') | first }}"
    json:
      state: Aborted

name: salesforce-query
description: "Salesforce Bulk API 2.0 queries: runs one and fetches every page of CSV. base_url is the instance's URL."
vars:
  - name: token
    description: An OAuth access token or session id.
    required: true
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
  submit:
    url: services/data/v{{ let.version }}/jobs/query
  remote_id: "{{ submit.body.id }}"
  poll:
    url: >-
      {{ submit.url | capture('^([^?]*[^?/])') or 'services/data/v' ~ let.version ~ '/jobs/query' }}/{{ remote_id }}
  status:
    from: body.state
    succeeded: [JobComplete]
    failed: [Failed]
    canceled: [Aborted]

  rules:
    - when: status == 'Failed'
      then: failed
      message: "{{ body.errorMessage }}"
    - phases: [submit, poll, fetch, cancel]
      codes: [403]
      when: body[0].errorCode == 'REQUEST_LIMIT_EXCEEDED'
      then: throttled

  strategy: {initial_interval: 2, max_interval: 60, multiplier: 1.5, max_wait: 86400}
  progress: body.numberRecordsProcessed

  fetch:
    - name: results
      request:
        url: "{{ let.job_url }}/results"
        query:
          locator: "{{ cursor }}"
        headers:
          Accept: text/csv
        timeout: 120
      # The last page's locator is the text `null`.
      next: headers['sforce-locator'] if headers['sforce-locator'] != 'null' else null

  output:
    records: "{{ poll.body.numberRecordsProcessed }}"
  cancel:
    method: PATCH
    url: "{{ poll.url | split('?') | first }}"
    json:
      state: Aborted

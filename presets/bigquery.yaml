name: bigquery
description: "BigQuery jobs: runs one, and for a query fetches every page of rows."
vars:
  - name: token
    description: An OAuth 2.0 access token.
    required: true
  - name: project
    description: The project that runs the job, unless submit.url or poll.url names it.
    required: false
  - name: location
    description: The job's region, when following a remote_id.
    required: false

job:
  let:
    # A 409 names the job that exists as PROJECT:LOCATION.ID.
    location: >-
      poll.body.jobReference.location or submit.body.jobReference.location
      or submit.body.error.message | capture(':([^.: ]+)[.][^.: ]+$') or vars.location
    location_in_url: poll.url | capture('[?&]location=([^&]+)')

  base_url: https://bigquery.googleapis.com
  headers:
    Authorization: Bearer {{ vars.token }}
  # The job is named after polld's, so a second try cannot start another.
  submit:
    url: bigquery/v2/projects/{{ vars.project }}/jobs
    fill:
      jobReference:
        jobId: "{{ job_id }}"
        projectId: "{{ vars.project }}"
    idempotent: true
  remote_id: "{{ submit.body.jobReference.jobId or job_id }}"
  poll:
    url: >-
      {{ submit.url | capture('^([^?]*/jobs)')
      or (vars.project and './bigquery/v2/projects/' ~ vars.project | urlencode ~ '/jobs') }}/{{ remote_id }}
    query:
      location: "{{ let.location }}"
  status:
    from: body.status.state
    succeeded: [DONE]

  rules:
    # A failure is DONE with an errorResult.
    - phases: [submit, poll]
      when: status == 'DONE' and body.status.errorResult.reason == 'stopped'
      then: canceled
      message: "{{ body.status.errorResult.message or 'the job was stopped' }}"
    - phases: [submit, poll]
      when: status == 'DONE' and body.status.errorResult
      then: failed
      message: "{{ body.status.errorResult.message or body.status.errorResult.reason }}"
    - phases: [submit]
      when: status == 'DONE' and body.configuration.dryRun
      then: succeeded
    # The job that exists is the one which an earlier try started.
    - phases: [submit]
      codes: [409]
      when: job_id in (body.error.message or '')
      then: pending
    - phases: [submit]
      codes: [409]
      then: error
    # Rate limits and passing faults are told by their reason, not their code.
    - phases: [submit, poll, fetch, cancel]
      codes: [403]
      when: body.error.errors[0].reason in ['rateLimitExceeded', 'userRateLimitExceeded']
      then: throttled
    - phases: [submit, poll, fetch, cancel]
      codes: [400, 403]
      when: body.error.errors[0].reason in ['backendError', 'internalError', 'badGateway']
      then: retry
    - phases: [fetch]
      when: body.jobComplete == false
      then: pending

  strategy: {initial_interval: 1, max_interval: 30, multiplier: 1.5, max_wait: 86400}

  fetch:
    - name: rows
      when: >-
        outcome == 'succeeded'
        and not (poll.body.configuration.load or poll.body.configuration.copy or poll.body.configuration.extract
        or poll.body.configuration.dryRun)
      request:
        url: "{{ poll.url | capture('^([^?]*)/jobs/') }}/queries/{{ poll.url | capture('/jobs/([^/?]+)') }}"
        query:
          location: "{{ poll.body.jobReference.location or let.location_in_url }}"
          maxResults: "10000"
          pageToken: "{{ cursor }}"
        timeout: 120
      next: body.pageToken

  output:
    bytes_processed: "{{ poll.body.statistics.totalBytesProcessed }}"
    affected_rows: "{{ poll.body.statistics.query.numDmlAffectedRows }}"
    loaded_rows: "{{ poll.body.statistics.load.outputRows }}"
  cancel:
    url: "{{ poll.url | split('?') | first }}/cancel"
    query:
      location: "{{ let.location or let.location_in_url }}"
